// Turns a dataset's images into a batch: augmentation, cutting into patches and normalisation.

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "augment.h"
#include "fitting.h"
#include "image_set.h"
#include "vitpar/core/error.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

// The segment of an image row that lies in a run of adjacent patches.
struct PixelRun {
  int64_t row = 0;
  int64_t x = 0;
  int64_t pixels = 0;
  int64_t place = 0;  // the offset of the run's first value in the output sample
};

std::vector<PixelRun> runs_of_patches(const ImageGeometry& geometry,
                                      const std::vector<Span>& patches) {
  const Extent extent = as_extent(geometry.extent), sides = as_extent(geometry.patch_size);
  const int64_t down = ceil_div(extent[1], sides[1]);
  const int64_t across = ceil_div(extent[2], sides[2]);
  std::vector<PixelRun> runs;
  int64_t done = 0;
  for (const Span span : patches) {
    require(0 <= span.begin && span.begin <= span.end && span.end <= geometry.patch_count,
            "ImageData::read: the patches ", span.begin, " to ", span.end, " are not among the ",
            geometry.patch_count, " of an image");
    for (int64_t patch = span.begin; patch < span.end;) {
      const int64_t count = std::min(span.end - patch, across - patch % across);
      const int64_t front = patch / across / down * sides[0];
      const int64_t top = patch / across % down * sides[1];
      const int64_t left = patch % across * sides[2];
      for (int64_t z = 0; z < std::min(sides[0], extent[0] - front); ++z) {
        for (int64_t y = 0; y < std::min(sides[1], extent[1] - top); ++y) {
          runs.push_back(
              {(front + z) * extent[1] + top + y, left,
               std::min(count * sides[2], extent[2] - left),
               done * geometry.patch_elements + (z * sides[1] + y) * sides[2] * geometry.channels});
        }
      }
      patch += count;
      done += count;
    }
  }
  return runs;
}

// Writes pictures as patches, with 0 in their padding.
class PatchWriter {
 public:
  PatchWriter(const ImageData& images, const std::vector<Span>& patches, double gain)
      : geometry_(images.geometry()),
        runs_(runs_of_patches(geometry_, patches)),
        width_(geometry_.patch_size.back() * geometry_.channels),
        cleared_(geometry_.grid().is_padded() ? total_size(patches) * geometry_.patch_elements : 0),
        values_(geometry_.extent.back() * geometry_.channels) {
    for (int64_t j = 0; j < width_; ++j) {
      shift_.push_back(static_cast<float>(images.mean()[j % geometry_.channels] / gain));
      scale_.push_back(static_cast<float>(gain / images.stddev()[j % geometry_.channels]));
    }
  }

  void write_bytes(const Picture& picture, uint8_t* out) {
    write(picture, /*rounds=*/false, out, [](float value, int64_t /*index*/) {
      return static_cast<uint8_t>(nearest_level(value));
    });
  }

  // With `rounds`, the result equals that of `write_bytes` followed by a `PixelNormaliser`.
  void write_normalised(const Picture& picture, bool rounds, float* out) {
    write(picture, rounds, out,
          [shift = shift_.data(), scale = scale_.data()](float value, int64_t j) {
            return (value - shift[j]) * scale[j];
          });
  }

 private:
  template <typename T, typename Convert>
  void write(const Picture& picture, bool rounds, T* sample, Convert convert) {
    const int64_t width = width_, elements = geometry_.patch_elements;
    std::fill_n(sample, cleared_, T{0});
    for (const PixelRun run : runs_) {
      const int64_t length = run.pixels * geometry_.channels;
      picture.read(run.row, run.x, run.pixels, values_.data());
      // A separate loop keeps the multiply from fusing with the shift, to match a GPU's result.
      for (float& value : std::span(values_).first(rounds ? length : 0)) {
        value = static_cast<float>(nearest_level(value)) * kLevel;
      }
      for (int64_t patch = 0; patch * width < length; ++patch) {
        const float* __restrict in = &values_[patch * width];
        T* __restrict out = sample + run.place + patch * elements;
        const int64_t count = std::min(width, length - patch * width);
        for (int64_t j = 0; j < count; ++j) {
          out[j] = convert(in[j], j);
        }
      }
    }
  }

  const ImageGeometry& geometry_;
  std::vector<PixelRun> runs_;
  int64_t width_;    // the values in one row of a patch
  int64_t cleared_;  // the values of a sample that are set to 0 first
  std::vector<float> values_;
  // Repeated to the length of a patch's row, so that the loop that applies them vectorises.
  std::vector<float> shift_;
  std::vector<float> scale_;
};

bool all_finite(const float* values, int64_t count) {
  int unusable = 0;
  for (int64_t i = 0; i < count; ++i) {
    unusable |= std::isfinite(values[i]) ? 0 : 1;
  }
  return unusable == 0;
}

struct Shown {
  Picture picture;
  bool as_bytes = false;  // whether the values are to be rounded to the nearest byte level
};

// Returns the image at the model's size. A `View` resizes bilinearly without rounding and lets the
// decoder skip work, so it is used wherever the values need not match Pillow's exactly.
Picture fitted(const ImageSet& set, Split split, int64_t item, const Extent& extent, const Fit& fit,
               const std::vector<double>& padding, bool may_approximate) {
  if (fit.filter == Fit::bilinear && (fit.mode == Fit::crop || (may_approximate && !fit.pads))) {
    bool has_border = false;
    const auto choose = [&](const Extent& stored) {
      const auto box = fitted_box(stored, fit, extent);
      has_border = !box;
      return box ? *box : central_box(stored, extent);
    };
    if (Picture view = set.open_view(split, item, {extent, choose, may_approximate}); !has_border) {
      return view;
    }
  }
  return fit_picture(set.open(split, item), fit, extent, padding);
}

// An augmented 8-bit image is rounded back to bytes. Rounding changes no other image's pixels.
Shown show(const ImageSet& set, Split split, int64_t item, const Extent& extent, const Fit& fit,
           const std::vector<double>& padding, Augment augment, bool is_augmented, Draws& draws) {
  if (augment == Augment::full || augment == Augment::resized_crop) {
    const auto choose = [&](const Extent& stored) { return random_box(stored, extent, draws); };
    const Picture view = set.open_view(split, item, {extent, choose, true});
    return {augment == Augment::full ? flip_and_distort(view, set.info().bounded, draws)
                                     : flip_at_random(view, draws),
            view.from_bytes};
  }
  const Picture view = fitted(set, split, item, extent, fit, padding, is_augmented);
  if (!is_augmented) {
    return {view, view.from_bytes && !view.blended};
  }
  // Other filters overshoot, which a byte cannot hold.
  const bool as_bytes = view.from_bytes && (!view.blended || fit.filter == Fit::bilinear);
  if (augment == Augment::none) {
    return {view, as_bytes};
  }
  return {augment == Augment::flip ? flip_at_random(view, draws) : move_and_flip(view, draws),
          as_bytes};
}

}  // namespace

ImageBatch ImageData::read_patches(Split split, int64_t first, int64_t count,
                                   const std::vector<Span>& patches, bool compact) const {
  require(count >= 0, "ImageData::read: the count ", count, " is negative");
  const Fit& fit = options_.fit;
  const double gain = gain_of(options_, *set_);
  PatchWriter writer(*this, patches, gain);
  compact = compact && gain == 1;       // a `PixelNormaliser` assumes a gain of 1
  std::vector<double> padding = mean_;  // the value that normalisation turns into 0
  std::ranges::transform(padding, padding.begin(), [gain](double mean) { return mean / gain; });
  if (fit.reverses_channels) {
    std::ranges::reverse(padding);
  }
  const int64_t values = total_size(patches) * geometry_.patch_elements;
  const auto allocate = [&](at::ScalarType type) {
    return at::empty({count, total_size(patches), geometry_.patch_elements},
                     at::TensorOptions(type).pinned_memory(options_.pinned));
  };

  const Augment augment = split == Split::train ? options_.augment : Augment::none;
  const bool distorts = split == Split::train && options_.rand_augment.operations > 0;

  ImageBatch batch{allocate(compact ? at::kByte : at::kFloat), at::empty({count}, at::kLong)};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t item = item_of(split, first + i);
    batch.labels.data_ptr<int64_t>()[i] = set_->label(split, item);
    if (values == 0) {
      continue;
    }
    Draws draws(options_.seed, first + i);
    auto [picture, as_bytes] = show(*set_, split, item, as_extent(geometry_.extent), fit, padding,
                                    augment, distorts || augment != Augment::none, draws);
    if (distorts) {
      picture = rand_augment(picture, set_->info().bounded, options_.rand_augment, draws);
    }
    if (fit.reverses_channels) {
      picture = with_reversed_channels(picture);
    }
    if (compact && as_bytes) {
      writer.write_bytes(picture, batch.patches.data_ptr<uint8_t>() + i * values);
      continue;
    }
    if (std::exchange(compact, false)) {
      const at::Tensor bytes = std::exchange(batch.patches, allocate(at::kFloat));
      batch.patches.narrow(0, 0, i).copy_(
          PixelNormaliser(*this, at::kCPU)(bytes.narrow(0, 0, i), patch_numbers(patches)));
    }
    float* out = batch.patches.data_ptr<float>() + i * values;
    writer.write_normalised(picture, as_bytes, out);
    if (!as_bytes && !all_finite(out, values)) {
      throw InputError(set_->locate(split, item) + " has a pixel that is NaN or infinite");
    }
  }
  return batch;
}

PixelNormaliser::PixelNormaliser(const ImageData& images, at::Device device) {
  const ImageGeometry& geometry = images.geometry();
  const auto for_patch = [&](const at::Tensor& by_channel) {
    return by_channel.to(at::kFloat).repeat(geometry.patch_elements / geometry.channels).to(device);
  };
  level_ =
      at::full({geometry.patch_elements}, kLevel, at::TensorOptions(at::kFloat).device(device));
  shift_ = for_patch(at::tensor(images.mean(), at::kDouble));
  scale_ = for_patch(at::tensor(images.stddev(), at::kDouble).reciprocal());
  const PatchGrid grid = geometry.grid();
  if (!grid.is_padded()) {
    return;
  }
  const int64_t axes = std::ssize(grid.extent);
  auto shape = grid.patch;
  shape.insert(shape.begin(), int64_t{1} << axes);
  shape.push_back(geometry.channels);
  const auto edges = at::zeros(grid.counts(), at::kLong), padding = at::zeros(shape, at::kBool);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t bit = int64_t{1} << axis;
    edges.select(axis, -1).add_(bit);
    for (int64_t bits = bit; bits < shape[0]; bits = (bits + 1) | bit) {
      padding[bits].slice(axis, (grid.extent[axis] - 1) % grid.patch[axis] + 1).fill_(true);
    }
  }
  edges_ = edges.flatten().to(device);
  padding_ = padding.flatten(1).to(device);
}

at::Tensor PixelNormaliser::operator()(const at::Tensor& patches, const at::Tensor& numbers) const {
  if (patches.scalar_type() != at::kByte) {
    return patches;
  }
  auto values = patches.mul(level_).sub_(shift_).mul_(scale_);
  if (padding_.defined()) {
    const auto edges = numbers.defined() ? edges_.index_select(0, numbers) : edges_;
    require(patches.dim() >= 2 && patches.size(-2) == edges.size(0),
            "PixelNormaliser: the images are padded, so it needs a number for each patch; got ",
            edges.size(0), " for the shape ", patches.sizes());
    values.masked_fill_(padding_.index_select(0, edges), 0);
  }
  return values;
}

at::Tensor patch_numbers(const std::vector<Span>& patches) {
  auto numbers = at::empty({total_size(patches)}, at::kLong);
  for (auto* next = numbers.data_ptr<int64_t>(); const Span span : patches) {
    std::iota(next, next + span.size(), span.begin);
    next += span.size();
  }
  return numbers;
}

}  // namespace vitpar::data
