// Shifts and flips are applied lazily as rows are read; the other operations edit a float copy.

#include "augment.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "vitpar/core/span.h"

namespace vitpar::data {
namespace {

void mirror(float* pixels, int64_t length, int64_t channels) {
  const auto swap_ends = [&](auto width) {
    for (int64_t i = 0; i < length / 2; ++i) {
      std::swap_ranges(pixels + i * width, pixels + (i + 1) * width,
                       pixels + (length - 1 - i) * width);
    }
  };
  // With a constant for the usual count, the compiler unrolls the inner loop.
  if (channels == 3) {
    swap_ends(std::integral_constant<int64_t, 3>());
  } else {
    swap_ends(channels);
  }
}

Picture shifted_and_flipped(const Picture& source, const Extent& shifts, Draws& draws) {
  const Extent extent = source.extent;
  const int64_t channels = source.channels;
  std::array<bool, 3> flips{};
  for (size_t axis = extent[0] > 1 ? 0 : 2; axis < 3; ++axis) {
    flips[axis] = draws.below(2) == 1;
  }
  return {extent, channels, [=](int64_t row, int64_t x, int64_t length, float* out) {
            const auto origin = [&](size_t axis, int64_t first, int64_t count) {
              return (flips[axis] ? extent[axis] - first - count : first) + shifts[axis];
            };
            const int64_t z = origin(0, row / extent[1], 1);
            const int64_t y = origin(1, row % extent[1], 1);
            const int64_t left = origin(2, x, length);
            const Span inside = intersect({left, left + length}, {0, extent[2]});
            std::fill_n(out, length * channels, 0.0F);
            if (z >= 0 && z < extent[0] && y >= 0 && y < extent[1] && !inside.empty()) {
              source.read(z * extent[1] + y, inside.begin, inside.size(),
                          out + (inside.begin - left) * channels);
            }
            if (flips[2]) {
              mirror(out, length, channels);
            }
          }};
}

// A whole picture in memory, and its operations. Geometric ones treat all slices of a volume alike.
struct Canvas {
  std::vector<float> values;
  Extent extent;
  int64_t channels;
  bool bounded;

  // Moves each value away from `base(index)` by `factor`.
  template <typename Base>
  void enhance(double factor, const Base& base) {
    const auto weight = static_cast<float>(factor);
    for (size_t i = 0; i < values.size(); ++i) {
      const float value = base(i) + weight * (values[i] - base(i));
      values[i] = bounded ? std::clamp(value, 0.0F, 1.0F) : value;
    }
  }

  void brighten(double factor) {
    enhance(factor, [](size_t /*index*/) { return 0.0F; });
  }

  void contrast(double factor) {
    const auto mean = static_cast<float>(std::reduce(values.begin(), values.end(), 0.0) /
                                         static_cast<double>(values.size()));
    enhance(factor, [mean](size_t /*index*/) { return mean; });
  }

  // Scales the colours about the grey axis, and turns them by `angle` around it.
  void recolour(double factor, double angle) {
    const auto along = static_cast<float>(factor * std::cos(angle));
    const auto across = static_cast<float>(factor * std::sin(angle) / std::numbers::sqrt3);
    for (size_t i = 0; bounded && channels == 3 && i < values.size(); i += 3) {
      std::array<float, 3> turned{};
      for (size_t c = 0; c < 3; ++c) {
        turned[c] =
            along * values[i + c] + across * (values[i + (c + 2) % 3] - values[i + (c + 1) % 3]);
      }
      const float lift = luminance(&values[i]) - luminance(turned.data());
      for (size_t c = 0; c < 3; ++c) {
        values[i + c] = std::clamp(turned[c] + lift, 0.0F, 1.0F);
      }
    }
  }

  void sharpen(double factor) {
    const int64_t row = extent[2] * channels;
    std::vector<float> smooth = values;
    for (int64_t r = 0; r < extent[0] * extent[1]; ++r) {
      const bool is_inner = r % extent[1] > 0 && r % extent[1] + 1 < extent[1];
      for (int64_t i = r * row + channels; is_inner && i < (r + 1) * row - channels; ++i) {
        smooth[i] = (4 * values[i] + values[i - row] + values[i + row] + values[i - channels] +
                     values[i + channels]) /
                    8;
      }
    }
    enhance(factor, [&](size_t index) { return smooth[index]; });
  }

  // An affine warp: the pixel at (x, y) from the centre copies the pixel nearest `map` x (x, y, 1).
  void warp(const std::array<double, 6>& map) {
    const std::vector<float> source = std::exchange(values, std::vector<float>(values.size()));
    const double half_height = static_cast<double>(extent[1] - 1) / 2;
    const double half_width = static_cast<double>(extent[2] - 1) / 2;
    for (int64_t row = 0; row < extent[0] * extent[1]; ++row) {
      const double y = static_cast<double>(row % extent[1]) - half_height;
      for (int64_t column = 0; column < extent[2]; ++column) {
        const double x = static_cast<double>(column) - half_width;
        const double from_x = map[0] * x + map[1] * y + map[2] + half_width + 0.5;
        const double from_y = map[3] * x + map[4] * y + map[5] + half_height + 0.5;
        if (from_x >= 0 && from_x < 2 * half_width + 1 && from_y >= 0 &&
            from_y < 2 * half_height + 1) {
          const int64_t from_row = row - row % extent[1] + static_cast<int64_t>(from_y);
          std::copy_n(&source[(from_row * extent[2] + static_cast<int64_t>(from_x)) * channels],
                      channels, &values[(row * extent[2] + column) * channels]);
        }
      }
    }
  }

  // In each channel, gives a pixel of level 0 to 255 the value `tone(level, share)`, where share[i]
  // is the fraction of the pixels that have a level below i.
  template <typename Tone>
  void retone(const Tone& tone) {
    const auto level = [&](size_t i) {
      return std::clamp(static_cast<int>(values[i] * 510 + 1) / 2, 0, 255);
    };
    for (int64_t channel = 0; bounded && channel < channels; ++channel) {
      std::array<double, 257> share{};
      for (size_t i = channel; i < values.size(); i += channels) {
        ++share[level(i) + 1];
      }
      std::partial_sum(share.begin(), share.end(), share.begin());
      std::ranges::transform(share, share.begin(),
                             [all = share.back()](double n) { return n / all; });
      std::array<float, 256> tones{};
      for (int i = 0; i < 256; ++i) {
        tones[i] = static_cast<float>(tone(i, share));
      }
      for (size_t i = channel; i < values.size(); i += channels) {
        values[i] = tones[level(i)];
      }
    }
  }
};

// One of RandAugment's 14 operations (Cubuk, Zoph, Shlens and Le), at a magnitude of 0 to 30.
void random_operation(Canvas& canvas, int64_t magnitude, Draws& draws) {
  const double strength = static_cast<double>(magnitude) / 30;
  const double amount = draws.below(2) == 0 ? strength : -strength;
  const auto dropped_bits = static_cast<int>(std::lround(4 * strength));
  const double inverted_from = 8.5 * static_cast<double>(30 - magnitude);  // 255 down to 0
  const double factor = 1 + 0.9 * amount;
  const double angle = amount * std::numbers::pi / 6;
  const auto stretch = [](int level, const auto& share) {
    const auto low = std::ranges::upper_bound(share, 0.0) - share.begin() - 1;
    const auto high = std::ranges::lower_bound(share, 1.0) - share.begin() - 1;
    return high > low ? static_cast<double>(level - low) / static_cast<double>(high - low)
                      : level / 255.0;
  };
  const std::array<std::function<void()>, 14> operations{
      [] {},
      [&] { canvas.warp({1, 0.3 * amount, 0, 0, 1, 0}); },
      [&] { canvas.warp({1, 0, 0, 0.3 * amount, 1, 0}); },
      [&] { canvas.warp({1, 0, 0.45 * amount * static_cast<double>(canvas.extent[2]), 0, 1, 0}); },
      [&] { canvas.warp({1, 0, 0, 0, 1, 0.45 * amount * static_cast<double>(canvas.extent[1])}); },
      [&] {
        canvas.warp({std::cos(angle), std::sin(angle), 0, -std::sin(angle), std::cos(angle), 0});
      },
      [&] { canvas.brighten(factor); },
      [&] { canvas.contrast(factor); },
      [&] { canvas.recolour(factor, 0); },
      [&] { canvas.sharpen(factor); },
      [&] {
        canvas.retone([&](int level, const auto& /*share*/) {
          return (level >> dropped_bits << dropped_bits) / 255.0;
        });
      },
      [&] {
        canvas.retone([&](int level, const auto& /*share*/) {
          return (level < inverted_from ? level : 255 - level) / 255.0;
        });
      },
      [&] { canvas.retone(stretch); },
      [&] { canvas.retone([](int level, const auto& share) { return share[level]; }); }};
  operations[draws.below(std::ssize(operations))]();
}

Picture with_operations(Canvas canvas, const RandAugment& how, Draws& draws) {
  for (int64_t i = 0; i < how.operations; ++i) {
    random_operation(canvas, how.magnitude, draws);
  }
  return picture_of(std::move(canvas.values), canvas.extent, canvas.channels);
}

}  // namespace

Picture flip_at_random(const Picture& picture, Draws& draws) {
  return shifted_and_flipped(picture, {}, draws);
}

Picture move_and_flip(const Picture& picture, Draws& draws) {
  Extent shifts{};
  for (size_t axis = 0; axis < 3; ++axis) {
    shifts[axis] = draws.below(picture.extent[axis] / 8 * 2 + 1) - picture.extent[axis] / 8;
  }
  return shifted_and_flipped(picture, shifts, draws);
}

Box random_box(const Extent& source, const Extent& extent, Draws& draws) {
  const size_t first_axis = extent[0] > 1 ? 0 : 1;
  const auto volume = [](const Extent& sides) {
    return static_cast<double>(sides[0] * sides[1] * sides[2]);
  };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double zoom = std::pow(draws.between(0.08, 1) * volume(source) / volume(extent),
                                 1 / static_cast<double>(3 - first_axis));
    const double stretch = std::pow(4.0 / 3, draws.between(-0.5, 0.5));
    Box box{.size = {1, 1 / stretch, stretch}};
    for (size_t axis = first_axis; axis < 3; ++axis) {
      box.size[axis] *= zoom * static_cast<double>(extent[axis]);
      const double room = static_cast<double>(source[axis]) - box.size[axis];
      box.begin[axis] = room < 0 ? -1 : draws.between(0, room);
    }
    if (std::ranges::min(box.begin) >= 0) {
      return box;
    }
  }
  return central_box(source, extent);
}

Picture flip_and_distort(const Picture& picture, bool bounded, Draws& draws) {
  Canvas canvas{flip_at_random(picture, draws).all_values(), picture.extent, picture.channels,
                bounded};
  canvas.brighten(draws.between(0.6, 1.4));
  canvas.contrast(draws.between(0.6, 1.4));
  const double saturation = draws.between(0.6, 1.4);
  canvas.recolour(saturation, 2 * std::numbers::pi * draws.between(-0.1, 0.1));
  return with_operations(std::move(canvas), {.operations = 2, .magnitude = 9}, draws);
}

Picture rand_augment(const Picture& picture, bool bounded, const RandAugment& how, Draws& draws) {
  return with_operations({picture.all_values(), picture.extent, picture.channels, bounded}, how,
                         draws);
}

}  // namespace vitpar::data
