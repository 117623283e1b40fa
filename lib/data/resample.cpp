// Separable resampling, one axis at a time and only for the rows that are read. Every sum runs over
// its source pixels in order, so a pixel does not depend on which others are read with it.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "filters.h"
#include "picture.h"
#include "vitpar/core/span.h"

namespace vitpar::data {
namespace {

using Lanes = float __attribute__((vector_size(16)));
constexpr int64_t kLanes = 4;

Lanes lanes_at(const float* values) {
  Lanes lanes;
  std::memcpy(&lanes, values, sizeof(lanes));
  return lanes;
}

// The source pixels of each output pixel along an axis, and their weights.
class Taps {
 public:
  Taps(const Box& box, size_t axis, const Extent& source, const Extent& extent,
       Fit::Filter filter) {
    const double step = box.size[axis] / static_cast<double>(extent[axis]);
    // Some filters would sharpen an axis that is not resized at all.
    if (filter != Fit::bilinear && step == 1 && box.begin[axis] == std::floor(box.begin[axis])) {
      filter = Fit::nearest;
    }
    const double width = filter_reach(box.size[axis], extent[axis]);
    const double reach = filter == Fit::nearest ? 0.5 : filter_support(filter) * width;
    most_ = static_cast<int64_t>(2 * reach) + 2;
    weights_.resize(extent[axis] * most_);
    for (int64_t i = 0; i < extent[axis]; ++i) {
      const double centre = box.begin[axis] + (static_cast<double>(i) + 0.5) * step;
      const auto first = std::clamp<int64_t>(std::llround(centre - reach), 0, source[axis] - 1);
      const auto end = std::clamp<int64_t>(std::llround(centre + reach), first + 1, source[axis]);
      sources_.push_back({first, end});
      const std::span<float> own(&weights_[i * most_], end - first);
      for (int64_t j = first; j < end; ++j) {
        // Tiny weights are raised to 1e-9, so that the weights never sum to 0.
        const double weight =
            filter_weight(filter, (static_cast<double>(j) + 0.5 - centre) / width);
        own[j - first] = static_cast<float>(std::abs(weight) < 1e-9 ? 1e-9 : weight);
      }
      const float total = std::reduce(own.begin(), own.end());
      for (float& weight : own) {
        weight /= total;
      }
    }
  }

  Span sources(int64_t pixel) const { return sources_[pixel]; }
  const float* weights(int64_t pixel) const { return &weights_[pixel * most_]; }
  int64_t most() const { return most_; }  // no pixel has more sources

 private:
  int64_t most_ = 0;
  std::vector<Span> sources_;
  std::vector<float> weights_;
};

// Resamples along the depth or the height, where an output row is a weighted sum of whole rows. The
// next output row needs some of the same source rows, so the latest are cached.
class RowFilter {
 public:
  RowFilter(Picture source, size_t axis, Taps taps, int64_t height)
      : source_(std::move(source)),
        axis_(axis),
        taps_(std::move(taps)),
        height_(height),
        kept_(taps_.most()) {}

  void operator()(int64_t row, int64_t x, int64_t length, float* __restrict out) {
    const int64_t z = row / height_, y = row % height_, count = length * source_.channels;
    const Span sources = taps_.sources(axis_ == 0 ? z : y);
    const float* weights = taps_.weights(axis_ == 0 ? z : y);
    rows_.clear();
    for (int64_t i = sources.begin; i < sources.end; ++i) {
      const int64_t from = axis_ == 0 ? i * source_.extent[1] + y : z * source_.extent[1] + i;
      rows_.push_back(read(kept_[i % std::ssize(kept_)], from, {x, x + length}));
    }
    // Works on a block of columns at a time, so that the sums stay in registers.
    int64_t j = 0;
    for (; j + kVectors * kLanes <= count; j += kVectors * kLanes) {
      std::array<Lanes, kVectors> sums{};
      for (int64_t i = 0; i < sources.size(); ++i) {
        for (int64_t k = 0; k < kVectors; ++k) {
          sums[k] += weights[i] * lanes_at(rows_[i] + j + k * kLanes);
        }
      }
      for (int64_t k = 0; k < kVectors; ++k) {
        std::memcpy(out + j + k * kLanes, &sums[k], sizeof(Lanes));
      }
    }
    for (; j < count; ++j) {
      out[j] = 0;
      for (int64_t i = 0; i < sources.size(); ++i) {
        out[j] += weights[i] * rows_[i][j];
      }
    }
  }

 private:
  static constexpr int64_t kVectors = 6;

  struct Kept {
    int64_t row = -1;
    Span pixels;
    std::vector<float> values;
  };

  const float* read(Kept& kept, int64_t row, Span pixels) const {
    if (kept.row != row || kept.pixels != pixels) {
      kept.values.resize(pixels.size() * source_.channels);
      source_.read(row, pixels.begin, pixels.size(), kept.values.data());
      kept.row = row;
      kept.pixels = pixels;
    }
    return kept.values.data();
  }

  Picture source_;
  size_t axis_;
  Taps taps_;
  int64_t height_;
  std::vector<Kept> kept_;
  std::vector<const float*> rows_;  // the source rows of the latest sum
};

// Resamples along the width.
class ColumnFilter {
 public:
  ColumnFilter(Picture source, Taps taps) : source_(std::move(source)), taps_(std::move(taps)) {}

  void operator()(int64_t row, int64_t x, int64_t length, float* out) {
    const int64_t channels = source_.channels;
    const Span reach{taps_.sources(x).begin, taps_.sources(x + length - 1).end};
    values_.resize(reach.size() * channels + 1);
    source_.read(row, reach.begin, reach.size(), values_.data());
    for (int64_t pixel = x; pixel < x + length; ++pixel, out += channels) {
      const Span sources = taps_.sources(pixel);
      const float* in = &values_[(sources.begin - reach.begin) * channels];
      const float* weights = taps_.weights(pixel);
      if (channels == 3) {
        filter_colours(in, weights, sources.size(), out);
        continue;
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        float sum = 0;
        for (int64_t i = 0; i < sources.size(); ++i) {
          sum += weights[i] * in[i * channels + channel];
        }
        out[channel] = sum;
      }
    }
  }

 private:
  // Sums R, G and B in one SIMD vector. The fourth lane reads one value too many, and is dropped.
  static void filter_colours(const float* in, const float* weights, int64_t count, float* out) {
    Lanes sum{};
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      sum += weights[i] * lanes_at(in + 3 * i);
    }
    for (int colour = 0; colour < 3; ++colour) {
      out[colour] = sum[colour];
    }
  }

  Picture source_;
  Taps taps_;
  std::vector<float> values_;
};

}  // namespace

Box central_box(const Extent& source, const Extent& extent) {
  const size_t first_axis = extent[0] == 1 && source[0] == 1 ? 1 : 0;
  double zoom = INFINITY;
  for (size_t axis = first_axis; axis < 3; ++axis) {
    zoom = std::min(zoom, static_cast<double>(source[axis]) / static_cast<double>(extent[axis]));
  }
  Box box{.size = {1, 1, 1}};
  for (size_t axis = first_axis; axis < 3; ++axis) {
    box.size[axis] = zoom * static_cast<double>(extent[axis]);
    box.begin[axis] = (static_cast<double>(source[axis]) - box.size[axis]) / 2;
  }
  return box;
}

Picture resample(const Picture& picture, const Box& box, const Extent& extent, Fit::Filter filter) {
  if (picture.extent == extent && box.begin == Box().begin &&
      std::ranges::equal(box.size, extent)) {
    return picture;
  }
  // The outer axes go first: their loops are long, and they shrink what the last has to filter.
  Picture result = picture;
  for (size_t axis = picture.extent[0] > 1 || extent[0] > 1 ? 0 : 1; axis < 3; ++axis) {
    Picture source = result;
    Taps taps(box, axis, picture.extent, extent, filter);
    result.extent[axis] = extent[axis];
    if (axis < 2) {
      result.read = RowFilter(std::move(source), axis, std::move(taps), result.extent[1]);
    } else {
      result.read = ColumnFilter(std::move(source), std::move(taps));
    }
  }
  result.blended = true;
  return result;
}

}  // namespace vitpar::data
