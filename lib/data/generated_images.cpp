// Synthetic image datasets: random noise, and simple shapes that a small ViT can learn.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "image_set.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"

namespace vitpar::data {
namespace {

// Standard normal pixels and uniform labels. A fresh draw for each pixel would take longer than a
// training step, so each row of an image is a random window on one table of draws.
class MockImages : public ImageSet {
 public:
  MockImages(Info info, uint64_t seed)
      : labels_(seed, "data.mock.labels"), windows_(seed, "data.mock.windows"), table_(kTableSize) {
    info_ = std::move(info);
    Random(seed, "data.mock.pixels").normal(0, 0, kTableSize, 1, table_.data());
  }

  int64_t label(Split split, int64_t item) const override {
    return static_cast<int64_t>(labels_.bits(key(split, item), 0) % info_.classes);
  }

  std::string locate(Split split, int64_t item) const override {
    return fmt::format("{}, {} image {}", info_.name, name_of(split), item);
  }

  Picture open(Split split, int64_t item) const override {
    return {as_extent(info_.extent), info_.channels,
            [this, image = key(split, item)](int64_t row, int64_t x, int64_t length, float* out) {
              uint64_t next = windows_.bits(image, row) + (x * info_.channels);
              for (int64_t left = length * info_.channels; left > 0; next = 0) {
                const auto from = static_cast<int64_t>(next % kTableSize);
                const int64_t count = std::min(left, kTableSize - from);
                out = std::copy_n(&table_[from], count, out);
                left -= count;
              }
            }};
  }

 protected:
  // Differs between any two images of the set.
  static uint64_t key(Split split, int64_t item) {
    return (item * kSplits.size()) + index_of(split);
  }

 private:
  static constexpr int64_t kTableSize = 1 << 16;

  Random labels_;
  Random windows_;
  std::vector<float> table_;
};

enum class Shape : uint8_t { disc, ring, square, triangle, cross };
constexpr int64_t kShapeCount = 5;

// Whether a point is in the shape that spans -1 to 1 on each axis. A 2-D shape is the slice z = 0
// of its solid: a ball, a shell, a cube, a pyramid or three bars.
bool shape_contains(Shape shape, float z, float y, float x) {
  constexpr float kHoleRadius = 0.6F;
  constexpr float kHalfBar = 0.25F;
  const float squared_radius = (z * z) + (y * y) + (x * x);
  const float side = std::max(std::abs(z), std::abs(x));
  if (side > 1 || std::abs(y) > 1) {
    return false;
  }
  switch (shape) {
    case Shape::disc:
      return squared_radius <= 1;
    case Shape::ring:
      return squared_radius <= 1 && squared_radius >= kHoleRadius * kHoleRadius;
    case Shape::square:
      return true;
    case Shape::triangle:
      return side <= (y + 1) / 2;
    case Shape::cross:
      return side <= kHalfBar ||
             std::max(std::abs(y), std::min(std::abs(z), std::abs(x))) <= kHalfBar;
  }
  return false;
}

// A bright shape at a random place and size, with a mock image as its noise and its label. Like a
// set on disk, it is the same whatever the run's seed.
class ShapeImages final : public MockImages {
 public:
  explicit ShapeImages(Info info) : MockImages(std::move(info), 0) {}

  Picture open(Split split, int64_t item) const override {
    constexpr float kNoise = 0.05F;
    constexpr float kDark = 0.15F;
    constexpr float kBright = 0.85F;
    const auto shape = static_cast<Shape>(label(split, item));
    const std::array<Axis, 3> place = placement(key(split, item));
    const Picture noise = MockImages::open(split, item);
    return {noise.extent, noise.channels,
            [=](int64_t row, int64_t first, int64_t length, float* out) {
              noise.read(row, first, length, out);
              const float z = place[0].coordinate(row / noise.extent[1]);
              const float y = place[1].coordinate(row % noise.extent[1]);
              for (int64_t x = first; x < first + length; ++x) {
                const float level =
                    shape_contains(shape, z, y, place[2].coordinate(x)) ? kBright : kDark;
                for (int64_t channel = 0; channel < noise.channels; ++channel, ++out) {
                  *out = std::clamp(level + (kNoise * *out), 0.0F, 1.0F);
                }
              }
            }};
  }

 private:
  // Takes pixels along one axis to the shape's coordinates. By default, all of them to 0.
  struct Axis {
    float centre = 0;
    float scale = 0;

    float coordinate(int64_t pixel) const {
      return (static_cast<float>(pixel) + 0.5F - centre) * scale;
    }
  };

  // For z, y and x. The shape lies wholly within the image.
  std::array<Axis, 3> placement(uint64_t image) const {
    constexpr double kMinRadius = 0.25;  // as shares of a side
    constexpr double kMaxRadius = 0.4;
    const double radius = std::lerp(kMinRadius, kMaxRadius, places_.uniform(image, 3));
    std::array<Axis, 3> place{};
    const size_t first = place.size() - info_.extent.size();
    for (size_t axis = first; axis < place.size(); ++axis) {
      const auto side = static_cast<double>(info_.extent[axis - first]);
      const double centre = std::lerp(radius, 1 - radius, places_.uniform(image, axis));
      place[axis] = {static_cast<float>(centre * side), static_cast<float>(1 / (radius * side))};
    }
    return place;
  }

  Random places_{0, "data.shapes.places"};
};

// Overrides `defaults` with the sizes that `options` sets. A height or width alone sets both.
ImageSet::Info with_options(ImageSet::Info defaults, const ImageOptions& options) {
  const int64_t side = options.height.value_or(options.width.value_or(defaults.extent.back()));
  defaults.extent = {side, options.width.value_or(side)};
  if (options.depth) {
    defaults.extent.insert(defaults.extent.begin(), *options.depth);
  }
  defaults.channels = options.channels.value_or(defaults.channels);
  defaults.classes = options.classes.value_or(defaults.classes);
  return defaults;
}

}  // namespace

std::unique_ptr<ImageSet> make_mock_images(const ImageOptions& options) {
  // Training never sees an image twice, and a whole evaluation pass stays short.
  const ImageSet::Info defaults{.name = "the mock data",
                                .extent = {224, 224},
                                .channels = 3,
                                .classes = 1000,
                                .sizes = {int64_t{1} << 40, 256, 0},
                                .bounded = false};
  return std::make_unique<MockImages>(with_options(defaults, options), options.seed);
}

std::unique_ptr<ImageSet> make_shape_images(const ImageOptions& options) {
  require(options.classes.value_or(0) <= kShapeCount, "--num-classes ", options.classes.value_or(0),
          " is more than the ", kShapeCount, " kinds of generated shapes");
  const ImageSet::Info defaults{.name = "the generated shapes",
                                .extent = {28, 28},
                                .channels = 1,
                                .classes = kShapeCount,
                                .sizes = {60000, 2000, 0}};
  return std::make_unique<ShapeImages>(with_options(defaults, options));
}

}  // namespace vitpar::data
