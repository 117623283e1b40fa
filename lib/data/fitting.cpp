// Computes sizes and crop offsets as transformers' image processors do, with the same rounding.

#include "fitting.h"

#include <cmath>

namespace vitpar::data {
namespace {

using Sides = std::array<double, 3>;

// Replaces the height and width of `otherwise` by those `given`. One value stands for both.
Extent with_given_sides(const std::vector<int64_t>& given, const Extent& otherwise) {
  return given.empty() ? otherwise : Extent{otherwise[0], given.front(), given.back()};
}

Sides sides_by_shortest_edge(const Extent& stored, const Fit& fit, const Extent& extent) {
  const auto shortest = static_cast<double>(std::min(stored[1], stored[2]));
  const auto longest = static_cast<double>(std::max(stored[1], stored[2]));
  auto edge = static_cast<double>(fit.size.empty() ? std::min(extent[1], extent[2]) : fit.size[0]);
  if (fit.size.size() > 1 && longest / shortest * edge > static_cast<double>(fit.size[1])) {
    edge = static_cast<double>(fit.size[1]) * shortest / longest;
  }
  const double whole_edge = std::nearbyint(edge);
  edge = whole_edge == shortest ? shortest : edge;
  Sides sides{};
  for (size_t axis = 0; axis < 3; ++axis) {
    sides[axis] = edge * static_cast<double>(stored[axis]) / shortest;
  }
  sides[stored[2] < stored[1] ? 2 : 1] = whole_edge;
  return sides;
}

Sides sides_within(const Extent& stored, const Extent& bounds) {
  const double zoom = std::min(static_cast<double>(bounds[1]) / static_cast<double>(stored[1]),
                               static_cast<double>(bounds[2]) / static_cast<double>(stored[2]));
  return {static_cast<double>(stored[0]) * zoom, static_cast<double>(stored[1]) * zoom,
          static_cast<double>(stored[2]) * zoom};
}

Extent resized_extent(const Extent& stored, const Fit& fit, const Extent& extent) {
  if (fit.mode == Fit::none || fit.mode == Fit::squash) {
    return fit.mode == Fit::none ? stored : with_given_sides(fit.size, extent);
  }
  constexpr double kLongestSide = 1 << 26;  // an image one pixel wide must not take minutes
  const Sides sides = fit.mode == Fit::within
                          ? sides_within(stored, with_given_sides(fit.size, extent))
                          : sides_by_shortest_edge(stored, fit, extent);
  Extent resized{};
  std::ranges::transform(sides, resized.begin(), [&](double side) {
    return static_cast<int64_t>(std::clamp(side, 1.0, kLongestSide));
  });
  resized[0] = stored[0] == 1 ? 1 : resized[0];
  return resized;
}

// Where a resized picture lies in the model's input.
struct Placement {
  Placement(const Extent& stored, const Fit& fit, const Extent& extent)
      : resized(resized_extent(stored, fit, extent)) {
    const Extent cropped = with_given_sides(fit.crop_size, resized);
    for (size_t axis = 0; axis < 3; ++axis) {
      // The shifts round down, below 0 too.
      const bool is_padded = fit.pads && cropped[axis] < extent[axis];
      const int64_t in_crop = is_padded ? 0 : (cropped[axis] - extent[axis]) >> 1;
      const int64_t in_resized = in_crop + ((resized[axis] - cropped[axis]) >> 1);
      shown[axis] =
          intersect(intersect({0, extent[axis]}, Span{0, cropped[axis]}.shifted(-in_crop)),
                    Span{0, resized[axis]}.shifted(-in_resized));
      window[axis] = shown[axis].shifted(in_resized);
      unpadded[axis] = is_padded ? cropped[axis] : extent[axis];
      const double step = static_cast<double>(stored[axis]) / static_cast<double>(resized[axis]);
      box.begin[axis] = step * static_cast<double>(window[axis].begin);
      box.size[axis] = step * static_cast<double>(window[axis].size());
    }
  }

  Extent shown_extent() const { return {shown[0].size(), shown[1].size(), shown[2].size()}; }

  Extent resized;
  Window shown;       // the input's pixels that show the picture
  Window window;      // the region of the resized picture that is shown
  Box box;            // the region of the stored picture that is shown
  Extent unpadded{};  // the input's other pixels are black up to here, and padding beyond
};

Picture with_border(const Picture& part, const Placement& place, const Extent& extent,
                    const std::vector<double>& padding) {
  const int64_t channels = std::ssize(padding);
  const auto read = [=](int64_t row, int64_t x, int64_t length, float* out) {
    const int64_t z = row / extent[1], y = row % extent[1];
    const int64_t black = z < place.unpadded[0] && y < place.unpadded[1] ? place.unpadded[2] : 0;
    for (int64_t i = 0; i < length * channels; ++i) {
      out[i] = x + i / channels < black ? 0 : static_cast<float>(padding[i % channels]);
    }
    const auto& [slices, rows, columns] = place.shown;
    const Span inside = intersect({x, x + length}, columns);
    if (z >= slices.begin && z < slices.end && y >= rows.begin && y < rows.end && !inside.empty()) {
      part.read((z - slices.begin) * rows.size() + y - rows.begin, inside.begin - columns.begin,
                inside.size(), out + (inside.begin - x) * channels);
    }
  };
  // The padding value need not be a byte level, and must not be rounded to one.
  return {extent, channels, read, part.from_bytes && place.unpadded == extent, part.blended};
}

}  // namespace

Picture fit_picture(const Picture& picture, const Fit& fit, const Extent& extent,
                    const std::vector<double>& padding) {
  if (fit.mode == Fit::crop) {
    return resample(picture, central_box(picture.extent, extent), extent, fit.filter);
  }
  const Placement place(picture.extent, fit, extent);
  const Extent shown = place.shown_extent();
  if (std::ranges::min(shown) == 0) {
    return with_border({}, place, extent, padding);
  }
  const bool is_as_stored = picture.extent == place.resized && shown == place.resized;
  const bool is_flat = picture.extent[0] == 1 && place.resized[0] == 1;
  const Picture part = picture.from_bytes && is_flat && (!is_as_stored || picture.blended)
                           ? resize_bytes(picture, place.resized, place.window, fit.filter)
                           : resample(picture, place.box, shown,
                                      picture.extent == place.resized ? Fit::nearest : fit.filter);
  return shown == extent ? part : with_border(part, place, extent, padding);
}

std::optional<Box> fitted_box(const Extent& stored, const Fit& fit, const Extent& extent) {
  if (fit.mode == Fit::crop) {
    return central_box(stored, extent);
  }
  const Placement place(stored, fit, extent);
  return place.shown_extent() == extent ? std::optional(place.box) : std::nullopt;
}

Picture with_reversed_channels(const Picture& picture) {
  Picture result = picture;
  result.read = [picture](int64_t row, int64_t x, int64_t length, float* out) {
    picture.read(row, x, length, out);
    for (int64_t i = 0; i < length; ++i) {
      std::reverse(out + i * picture.channels, out + (i + 1) * picture.channels);
    }
  };
  return result;
}

}  // namespace vitpar::data
