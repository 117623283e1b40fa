#include "vitpar/data/images.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string_view>
#include <utility>

#include "image_set.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"

namespace vitpar::data {
namespace {

std::unique_ptr<ImageSet> open_image_set(const ImageOptions& options) {
  require(int{!options.folder.empty()} + int{options.mock} + int{options.shapes} == 1,
          "give exactly one source of images: --data-path, --mock-data or --shapes-data");
  const std::array<std::pair<std::string_view, std::optional<int64_t>>, 6> sizes{
      {{"--img-h", options.height},
       {"--img-w", options.width},
       {"--img-d", options.depth},
       {"--num-channels", options.channels},
       {"--num-classes", options.classes},
       {"--patch-dim", options.patch_size}}};
  for (const auto& [flag, size] : sizes) {
    require(size.value_or(1) > 0, flag, " ", size.value_or(1), " must be positive");
  }
  if (options.mock) {
    return make_mock_images(options);
  }
  return options.shapes ? make_shape_images(options) : open_idx_images(options.folder);
}

// As in "28 x 28, with 1 channel".
std::string describe_image(const ImageSet::Info& set) {
  std::string text;
  for (const int64_t side : set.extent) {
    text += concat(text.empty() ? "" : " x ", side);
  }
  return concat(text, ", with ", set.channels, set.channels == 1 ? " channel" : " channels");
}

void require_whole_patches(const ImageSet::Info& set, int64_t patch_size) {
  const int64_t common =
      std::accumulate(set.extent.begin(), set.extent.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
  if (common % patch_size == 0) {
    return;
  }
  constexpr int64_t kLargestListed = 1024;
  std::string divisors = "1";
  for (int64_t size = 2; size <= std::min(common, kLargestListed); ++size) {
    divisors += common % size == 0 ? concat(", ", size) : "";
  }
  throw InputError(concat("--patch-dim ", patch_size, " does not divide the images of ", set.name,
                          " (", describe_image(set), "); these sizes would: ", divisors));
}

ImageGeometry resolve_geometry(const ImageSet::Info& set, const ImageOptions& options) {
  const auto require_same = [&](std::string_view flag, std::optional<int64_t> given, int64_t real) {
    require(given.value_or(real) == real, flag, " ", given.value_or(real),
            " contradicts the images of ", set.name, " (", describe_image(set),
            "); leave it out to use theirs");
  };
  const size_t axes = set.extent.size();
  require_same("--img-d", options.depth, axes == 3 ? set.extent[0] : 0);
  require_same("--img-h", options.height, set.extent[axes - 2]);
  require_same("--img-w", options.width, set.extent[axes - 1]);
  require_same("--num-channels", options.channels, set.channels);
  const int64_t classes = options.classes.value_or(set.classes);
  require(classes >= set.classes, "--num-classes ", classes, " is too few for ", set.name,
          ", whose labels go up to ", set.classes - 1, "; ", set.classes, " would work");
  require_whole_patches(set, options.patch_size);

  ImageGeometry geometry{set.extent, set.channels, classes, options.patch_size, 1, set.channels};
  for (const int64_t side : set.extent) {
    const int64_t values = geometry.patch_count * geometry.patch_elements;
    require(side <= std::numeric_limits<int64_t>::max() / values, "the images of ", set.name, " (",
            describe_image(set), ") are too large");
    geometry.patch_count *= side / options.patch_size;
    geometry.patch_elements *= options.patch_size;
  }
  return geometry;
}

struct PixelMoments {
  std::vector<double> mean;
  std::vector<double> stddev;
};

// From a sample that depends on neither the seed nor the patch size: whole small images, and
// scattered rows of large ones.
PixelMoments measure_pixels(const ImageSet& set) {
  constexpr int64_t kImages = 2048;
  constexpr int64_t kValuesPerImage = 4096;
  const ImageSet::Info& info = set.info();
  const int64_t width = info.extent.back();
  const int64_t rows = info.extent[0] * (info.extent.size() == 3 ? info.extent[1] : 1);
  const int64_t images = std::min(info.sizes[0], kImages);
  const SampleOrder image_order(info.sizes[0], 0, Split::train);
  const SampleOrder row_order(rows, 0, Split::train);

  std::vector<PixelRun> runs(std::min(rows, ceil_div(kValuesPerImage, width * info.channels)));
  std::vector<float> values(runs.size() * width * info.channels);
  std::vector<double> sums(info.channels);
  std::vector<double> squares(info.channels);
  for (int64_t i = 0; i < images; ++i) {
    for (int64_t j = 0; j < std::ssize(runs); ++j) {
      runs[j].row = row_order((i * std::ssize(runs)) + j);
    }
    set.copy(Split::train, image_order(i), runs, width, values.data());
    for (size_t j = 0; j < values.size(); ++j) {
      sums[j % sums.size()] += values[j];
      squares[j % sums.size()] += double{values[j]} * values[j];
    }
  }

  constexpr double kConstantVariance = 1e-9;  // a channel below this is only shifted
  const auto count = static_cast<double>(images * std::ssize(runs) * width);
  PixelMoments moments;
  for (size_t channel = 0; channel < sums.size(); ++channel) {
    const double mean = sums[channel] / count;
    const double variance = (squares[channel] / count) - (mean * mean);
    moments.mean.push_back(mean);
    moments.stddev.push_back(variance < kConstantVariance ? 1 : std::sqrt(variance));
  }
  return moments;
}

// `given` for each channel, or `otherwise` if none is given.
std::vector<double> per_channel(std::string_view flag, const std::vector<double>& given,
                                const std::vector<double>& otherwise) {
  if (given.empty()) {
    return otherwise;
  }
  require(given.size() == 1 || given.size() == otherwise.size(), flag, " has ", given.size(),
          " values; give one, or one for each of the images' channels (", otherwise.size(), ")");
  for (const double value : given) {
    require(value >= 0 && value <= 1, flag, " ", value,
            " is not on the scale 0 to 1; divide a value for 0 to 255 by 255");
  }
  return given.size() == 1 ? std::vector<double>(otherwise.size(), given[0]) : given;
}

// The runs of `patch_size` pixels that make up `patches`, in order.
std::vector<PixelRun> runs_of_patches(const ImageGeometry& geometry,
                                      const std::vector<Span>& patches) {
  const int64_t size = geometry.patch_size;
  const int64_t layers = geometry.extent.size() == 3 ? size : 1;
  const int64_t height = geometry.extent[geometry.extent.size() - 2];
  const int64_t down = height / size;
  const int64_t across = geometry.extent.back() / size;
  std::vector<PixelRun> runs;
  for (const Span span : patches) {
    require(0 <= span.begin && span.begin <= span.end && span.end <= geometry.patch_count,
            "ImageData::read: the patches ", span.begin, " to ", span.end, " are not among the ",
            geometry.patch_count, " of an image");
    for (int64_t patch = span.begin; patch < span.end; ++patch) {
      const int64_t front = patch / across / down * size;
      const int64_t top = patch / across % down * size;
      const int64_t left = patch % across * size;
      for (int64_t z = front; z < front + layers; ++z) {
        for (int64_t y = top; y < top + size; ++y) {
          runs.push_back({(z * height) + y, left});
        }
      }
    }
  }
  return runs;
}

}  // namespace

ImageData::ImageData(const ImageOptions& options)
    : set_(open_image_set(options)),
      geometry_(resolve_geometry(set_->info(), options)),
      seed_(options.seed) {
  PixelMoments moments{std::vector<double>(geometry_.channels, 0),
                       std::vector<double>(geometry_.channels, 1)};
  if (!options.mock && (options.mean.empty() || options.stddev.empty())) {
    moments = measure_pixels(*set_);
  }
  mean_ = per_channel("--data-mean", options.mean, moments.mean);
  stddev_ = per_channel("--data-std", options.stddev, moments.stddev);
  require(std::ranges::min(stddev_) > 0, "--data-std must be positive");
}

int64_t ImageData::size(Split split) const { return set_->info().sizes[index_of(split)]; }

ImageBatch ImageData::read(Split split, int64_t first, int64_t count,
                           const std::vector<Span>& patches) const {
  require(size(split) > 0, "there is no ", name_of(split), " part in ", set_->info().name);
  require(count >= 0, "ImageData::read: the count ", count, " is negative");
  const SampleOrder order(size(split), seed_, split);
  const std::vector<PixelRun> runs = runs_of_patches(geometry_, patches);
  const int64_t elements = geometry_.patch_elements;
  const int64_t patch_count =
      std::ssize(runs) * geometry_.patch_size * geometry_.channels / elements;

  // Spelled out for a whole patch, so that the loop that applies them vectorises.
  std::vector<float> shift(elements);
  std::vector<float> scale(elements);
  for (int64_t j = 0; j < elements; ++j) {
    shift[j] = static_cast<float>(mean_[j % geometry_.channels]);
    scale[j] = static_cast<float>(1 / stddev_[j % geometry_.channels]);
  }

  ImageBatch batch{at::empty({count, patch_count, elements}, at::kFloat),
                   at::empty({count}, at::kLong)};
  float* out = batch.patches.data_ptr<float>();
  int64_t* labels = batch.labels.data_ptr<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t item = order(first + i);
    labels[i] = set_->label(split, item);
    set_->copy(split, item, runs, geometry_.patch_size, out);
    for (int64_t patch = 0; patch < patch_count; ++patch, out += elements) {
      for (int64_t j = 0; j < elements; ++j) {
        out[j] = (out[j] - shift[j]) * scale[j];
      }
    }
  }
  return batch;
}

}  // namespace vitpar::data
