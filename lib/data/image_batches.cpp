// Turns a dataset's images into a batch: augmentation, cutting into patches and normalisation.

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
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
  int64_t patches = 0;
  int64_t place = 0;  // the offset of the run's first value in the output sample
};

std::vector<PixelRun> runs_of_patches(const ImageGeometry& geometry,
                                      const std::vector<Span>& patches) {
  const int64_t size = geometry.patch_size;
  const int64_t layers = geometry.extent.size() == 3 ? size : 1;
  const int64_t height = geometry.extent[geometry.extent.size() - 2];
  const int64_t down = height / size;
  const int64_t across = geometry.extent.back() / size;
  std::vector<PixelRun> runs;
  int64_t done = 0;
  for (const Span span : patches) {
    require(0 <= span.begin && span.begin <= span.end && span.end <= geometry.patch_count,
            "ImageData::read: the patches ", span.begin, " to ", span.end, " are not among the ",
            geometry.patch_count, " of an image");
    for (int64_t patch = span.begin; patch < span.end;) {
      const int64_t count = std::min(span.end - patch, across - patch % across);
      const int64_t front = patch / across / down * size;
      const int64_t top = patch / across % down * size;
      for (int64_t line = 0; line < layers * size; ++line) {
        runs.push_back({(front + line / size) * height + top + line % size, patch % across * size,
                        count, done * geometry.patch_elements + line * size * geometry.channels});
      }
      patch += count;
      done += count;
    }
  }
  return runs;
}

// Writes pictures as patches.
class PatchWriter {
 public:
  PatchWriter(const ImageData& images, const std::vector<Span>& patches, double gain)
      : geometry_(images.geometry()),
        runs_(runs_of_patches(geometry_, patches)),
        width_(geometry_.patch_size * geometry_.channels),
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
    for (const PixelRun run : runs_) {
      picture.read(run.row, run.x, run.patches * geometry_.patch_size, values_.data());
      // A separate loop keeps the multiply from fusing with the shift, to match a GPU's result.
      for (float& value : std::span(values_).first(rounds ? run.patches * width : 0)) {
        value = static_cast<float>(nearest_level(value)) * kLevel;
      }
      for (int64_t patch = 0; patch < run.patches; ++patch) {
        const float* __restrict in = &values_[patch * width];
        T* __restrict out = sample + run.place + patch * elements;
        for (int64_t j = 0; j < width; ++j) {
          out[j] = convert(in[j], j);
        }
      }
    }
  }

  const ImageGeometry& geometry_;
  std::vector<PixelRun> runs_;
  int64_t width_;  // the values in one row of a patch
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
           const std::vector<double>& padding, Augment augment, Draws draws) {
  if (augment == Augment::full) {
    const auto choose = [&](const Extent& stored) { return random_box(stored, extent, draws); };
    const Picture view = set.open_view(split, item, {extent, choose, true});
    return {flip_and_distort(view, set.info().bounded, draws), view.from_bytes};
  }
  const Picture view = fitted(set, split, item, extent, fit, padding, augment != Augment::none);
  if (augment == Augment::none) {
    return {view, view.from_bytes && !view.blended};
  }
  // Other filters overshoot, which a byte cannot hold.
  return {move_and_flip(view, draws),
          view.from_bytes && (!view.blended || fit.filter == Fit::bilinear)};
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

  ImageBatch batch{allocate(compact ? at::kByte : at::kFloat), at::empty({count}, at::kLong)};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t item = item_of(split, first + i);
    batch.labels.data_ptr<int64_t>()[i] = set_->label(split, item);
    if (values == 0) {
      continue;
    }
    auto [picture, as_bytes] =
        show(*set_, split, item, as_extent(geometry_.extent), fit, padding,
             split == Split::train ? options_.augment : Augment::none, {options_.seed, first + i});
    if (fit.reverses_channels) {
      picture = with_reversed_channels(picture);
    }
    if (compact && as_bytes) {
      writer.write_bytes(picture, batch.patches.data_ptr<uint8_t>() + i * values);
      continue;
    }
    if (std::exchange(compact, false)) {
      const at::Tensor bytes = std::exchange(batch.patches, allocate(at::kFloat));
      batch.patches.narrow(0, 0, i).copy_(PixelNormaliser(*this, at::kCPU)(bytes.narrow(0, 0, i)));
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
}

at::Tensor PixelNormaliser::operator()(const at::Tensor& patches) const {
  return patches.scalar_type() == at::kByte ? patches.mul(level_).sub_(shift_).mul_(scale_)
                                            : patches;
}

}  // namespace vitpar::data
