// Reproduces Pillow's resizing of 8-bit images: an axis at a time, with fixed-point weights, and
// rounded to bytes after each axis. resample.cpp never rounds, so it differs by up to one level.

#include <ATen/ops/empty.h>

#include <numeric>

#include "filters.h"
#include "fitting.h"

namespace vitpar::data {
namespace {

constexpr int kWeightBits = 22;
constexpr int32_t kHalfLevel = 1 << (kWeightBits - 1);

uint8_t byte_of_sum(int32_t sum) {
  return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

// For some pixels of a resized axis, the stored pixels that each is made of, and their weights.
class FixedTaps {
 public:
  FixedTaps(int64_t stored, int64_t resized, Span pixels, Fit::Filter filter) {
    const double step = static_cast<double>(stored) / static_cast<double>(resized);
    if (filter == Fit::nearest || stored == resized) {
      // Pillow adds the steps up, and its rounding decides where a centre meets an edge.
      double centre = step / 2;
      for (int64_t i = 0; i < pixels.end; ++i, centre += step) {
        if (i >= pixels.begin) {
          add(std::min(static_cast<int64_t>(centre), stored - 1), {1.0});
        }
      }
      return;
    }
    const double width = std::max(step, 1.0), reach = filter_support(filter) * width;
    std::vector<double> weights;
    for (int64_t i = pixels.begin; i < pixels.end; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * step;
      const auto edge = [&](double place) {
        return static_cast<int64_t>(std::clamp(place + 0.5, 0.0, static_cast<double>(stored)));
      };
      weights.clear();
      for (int64_t j = edge(centre - reach); j < edge(centre + reach); ++j) {
        weights.push_back(
            filter_weight(filter, (static_cast<double>(j) - centre + 0.5) * (1 / width)));
      }
      add(edge(centre - reach), weights);
    }
  }

  int64_t pixels() const { return std::ssize(firsts_); }
  Span all_sources() const { return {firsts_[0], firsts_.back() + count(pixels() - 1)}; }
  // A pixel's source pixels and their weights. `first` counts from the start of `all_sources`.
  int64_t first(int64_t pixel) const { return firsts_[pixel] - firsts_[0]; }
  int64_t count(int64_t pixel) const { return starts_[pixel + 1] - starts_[pixel]; }
  const int32_t* weights(int64_t pixel) const { return weights_.data() + starts_[pixel]; }

 private:
  void add(int64_t source, const std::vector<double>& shares) {
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (const double share : shares) {
      weights_.push_back(
          total == 0 ? 0 : static_cast<int32_t>(std::lround(share / total * (1 << kWeightBits))));
    }
    firsts_.push_back(source);
    starts_.push_back(std::ssize(weights_));
  }

  std::vector<int64_t> firsts_;
  std::vector<int64_t> starts_{0};
  std::vector<int32_t> weights_;
};

// These three give bytes [rows, columns, channels].
at::Tensor bytes_of_part(const Picture& picture, Span rows, Span columns) {
  at::Tensor bytes = at::empty({rows.size(), columns.size(), picture.channels}, at::kByte);
  const int64_t count = columns.size() * picture.channels;
  std::vector<float> values(count);
  for (int64_t row = 0; row < rows.size(); ++row) {
    picture.read(rows.begin + row, columns.begin, columns.size(), values.data());
    const float* __restrict in = values.data();
    uint8_t* __restrict out = bytes.data_ptr<uint8_t>() + row * count;
    for (int64_t i = 0; i < count; ++i) {
      out[i] = static_cast<uint8_t>(nearest_level(in[i]));
    }
  }
  return bytes;
}

at::Tensor resize_height(const at::Tensor& bytes, const FixedTaps& taps) {
  at::Tensor result = at::empty({taps.pixels(), bytes.size(1), bytes.size(2)}, at::kByte);
  const int64_t count = bytes.size(1) * bytes.size(2);
  std::vector<int32_t> row_sums(count);
  int32_t* __restrict sums = row_sums.data();
  for (int64_t row = 0; row < taps.pixels(); ++row) {
    std::fill_n(sums, count, kHalfLevel);
    const uint8_t* __restrict in = bytes.const_data_ptr<uint8_t>() + taps.first(row) * count;
    for (int64_t tap = 0; tap < taps.count(row); ++tap, in += count) {
      const int32_t weight = taps.weights(row)[tap];
      for (int64_t i = 0; i < count; ++i) {
        sums[i] += weight * in[i];
      }
    }
    std::transform(sums, sums + count, result.data_ptr<uint8_t>() + row * count, byte_of_sum);
  }
  return result;
}

at::Tensor resize_width(const at::Tensor& bytes, const FixedTaps& taps) {
  const int64_t rows = bytes.size(0), columns = bytes.size(1), channels = bytes.size(2);
  at::Tensor result = at::empty({rows, taps.pixels(), channels}, at::kByte);
  const uint8_t* const all = bytes.const_data_ptr<uint8_t>();
  uint8_t* __restrict out = result.data_ptr<uint8_t>();
  // A few channels at a time, whose sums stay in registers.
  const auto resize = [&]<int64_t kTogether>() {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t pixel = 0; pixel < taps.pixels(); ++pixel) {
        const uint8_t* in = all + (row * columns + taps.first(pixel)) * channels;
        const int32_t* weights = taps.weights(pixel);
        const int64_t count = taps.count(pixel);
        for (int64_t channel = 0; channel < channels; channel += kTogether) {
          std::array<int32_t, kTogether> sums{};
          for (int64_t tap = 0; tap < count; ++tap) {
            for (int64_t i = 0; i < kTogether; ++i) {
              sums[i] += weights[tap] * in[tap * channels + channel + i];
            }
          }
          for (const int32_t sum : sums) {
            *out++ = byte_of_sum(sum + kHalfLevel);
          }
        }
      }
    }
  };
  if (channels % 3 == 0) {
    resize.operator()<3>();
  } else {
    resize.operator()<1>();
  }
  return result;
}

}  // namespace

Picture resize_bytes(const Picture& picture, const Extent& resized, const Window& window,
                     Fit::Filter filter) {
  const FixedTaps down(picture.extent[1], resized[1], window[1], filter);
  const FixedTaps across(picture.extent[2], resized[2], window[2], filter);
  const at::Tensor bytes = bytes_of_part(picture, down.all_sources(), across.all_sources());
  // The rounding between the two axes makes their order matter. This is Pillow 13's choice.
  const int64_t rows_lost = picture.extent[1] - resized[1];
  const bool is_height_first = rows_lost > 0 && rows_lost > 2 * (picture.extent[2] - resized[2]);
  const at::Tensor result = is_height_first ? resize_width(resize_height(bytes, down), across)
                                            : resize_height(resize_width(bytes, across), down);
  return picture_of(result.unsqueeze(0), kLevel);
}

}  // namespace vitpar::data
