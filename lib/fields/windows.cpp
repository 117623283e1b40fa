// Places windows in a field, and reads some patches of one as a few boxes.

#include "vitpar/fields/windows.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>

#include "vitpar/core/error.h"
#include "vitpar/models/patchify.h"

namespace vitpar::fields {
namespace {

Box common_box(Box a, const Box& b) {
  std::ranges::transform(a, b, a.begin(), intersect);
  return a;
}

bool has_points(const Box& box) { return !box.empty() && std::ranges::none_of(box, &Span::empty); }

// Returns the longest box of a grid that starts with the first of these patches, and holds the next
// ones in their order.
Box leading_box(Span patches, const std::vector<int64_t>& counts) {
  Box box(counts.size());
  int64_t stride = 1;
  bool may_grow = true;
  for (size_t axis = counts.size(); axis-- > 0; stride *= counts[axis]) {
    const int64_t index = patches.begin / stride % counts[axis];
    const int64_t taken = may_grow ? std::min(counts[axis] - index, patches.size() / stride) : 1;
    box[axis] = {index, index + taken};
    may_grow = may_grow && taken == counts[axis];
  }
  return box;
}

// Returns [the sizes of `pixels`..., channels], where `pixels` is a box in the model's input.
at::Tensor read_pixels(const Series& series, int64_t record, const Window& window,
                       const Box& readable, const Box& pixels) {
  Box wanted;
  std::vector<int64_t> flipped;
  for (size_t axis = 0; axis < pixels.size(); ++axis) {
    const Span side = window.box[axis], part = pixels[axis];
    wanted.push_back(window.flips[axis] ? Span{side.end - part.end, side.end - part.begin}
                                        : part.shifted(side.begin));
    if (window.flips[axis]) {
      flipped.push_back(static_cast<int64_t>(axis));
    }
  }
  const Box present = common_box(wanted, readable);
  const Box hidden = window.hidden.empty() ? Box() : common_box(present, window.hidden);
  at::Tensor values = has_points(present) ? series.read(record, present) : at::Tensor();
  if (present != wanted || has_points(hidden)) {
    auto shape = box_sizes(wanted);
    shape.push_back(series.channels());
    const auto padded = at::full(shape, NAN, values.defined() ? values.scalar_type() : at::kFloat);
    if (values.defined()) {
      part_of_box(padded, wanted, present).copy_(values);
    }
    if (has_points(hidden)) {
      part_of_box(padded, wanted, hidden).fill_(NAN);
    }
    values = padded;
  }
  return flipped.empty() ? values : values.flip(flipped);
}

}  // namespace

Box whole_box(const std::vector<int64_t>& extent) {
  Box box;
  for (const int64_t side : extent) {
    box.push_back({0, side});
  }
  return box;
}

std::vector<int64_t> box_sizes(const Box& box) {
  std::vector<int64_t> sizes(box.size());
  std::ranges::transform(box, sizes.begin(), &Span::size);
  return sizes;
}

at::Tensor part_of_box(const at::Tensor& values, const Box& of, const Box& part) {
  at::Tensor view = values;
  for (int64_t axis = 0; axis < std::ssize(part); ++axis) {
    if (part[axis] != of[axis]) {
      view = view.narrow(axis, part[axis].begin - of[axis].begin, part[axis].size());
    }
  }
  return view;
}

Tiling::Tiling(const std::vector<int64_t>& extent, const std::vector<int64_t>& size, double overlap,
               const Box& region) {
  require(extent.size() == size.size(), "windows of ", at::IntArrayRef(size),
          " cannot cover a field of ", at::IntArrayRef(extent));
  for (size_t axis = 0; axis < extent.size(); ++axis) {
    const Span covered = region.empty() ? Span{0, extent[axis]} : region[axis];
    const int64_t side = std::min(size[axis], extent[axis]);
    const int64_t spare = covered.size() - side;
    auto& tiles = tiles_.emplace_back();
    if (spare <= 0) {
      const int64_t begin = std::clamp<int64_t>(covered.begin + spare / 2, 0, extent[axis] - side);
      tiles.push_back({{begin, begin + side}, covered});
      continue;
    }
    const auto shared = static_cast<int64_t>(overlap * static_cast<double>(side));
    const int64_t steps = ceil_div(spare, std::max<int64_t>(side - shared, 1));
    for (int64_t step = 0; step <= steps; ++step) {
      const Span box = Span{0, side}.shifted(covered.begin + step * spare / steps);
      tiles.push_back({box, box});
      if (step > 0) {
        Tile& before = tiles[step - 1];
        before.scored.end = tiles[step].scored.begin = (box.begin + before.box.end) / 2;
      }
    }
  }
}

int64_t Tiling::count() const {
  int64_t windows = 1;
  for (const auto& tiles : tiles_) {
    windows *= std::ssize(tiles);
  }
  return windows;
}

Window Tiling::operator[](int64_t index) const {
  Window window{Box(tiles_.size()), Box(tiles_.size())};
  for (size_t axis = tiles_.size(); axis-- > 0; index /= std::ssize(tiles_[axis])) {
    const Tile& tile = tiles_[axis][index % std::ssize(tiles_[axis])];
    window.box[axis] = tile.box;
    window.scored[axis] = tile.scored;
  }
  return window;
}

Window draw_crop(const std::vector<int64_t>& extent, const CropOptions& options,
                 const Random& random, int64_t sample) {
  Window window{.hidden = options.held_out};
  for (size_t axis = 0; axis < extent.size(); ++axis) {
    const auto draw_below = [&](uint64_t purpose, int64_t count) {
      return static_cast<int64_t>(random.bits(sample, 4 * axis + purpose) % count);
    };
    const int64_t side = std::min(options.size[axis], extent[axis]);
    Span room{0, extent[axis]};
    if (!options.held_out.empty() && options.held_out[axis] != room) {
      const Span slab = options.held_out[axis];
      room = draw_below(0, extent[axis] - slab.size()) < slab.begin
                 ? Span{0, std::max(slab.begin, side)}
                 : Span{std::min(slab.end, extent[axis] - side), extent[axis]};
    }
    const int64_t reach = options.shifts ? side / 8 : 0;
    const int64_t begin =
        room.begin + draw_below(1, room.size() - side + 1) + draw_below(2, 2 * reach + 1) - reach;
    window.box.push_back({begin, begin + side});
    window.flips[axis] = options.flips && (extent.size() == 3 || axis == 1) && draw_below(3, 2) > 0;
  }
  window.scored = window.box;
  return window;
}

at::Tensor read_patches(const Series& series, int64_t record, const Window& window,
                        const PatchGrid& grid, const std::vector<Span>& patches, bool only_scored) {
  const auto counts = grid.counts();
  const Box readable =
      common_box(only_scored ? window.scored : window.box, whole_box(series.extent(record)));
  std::vector<at::Tensor> parts;
  for (Span left : patches) {
    while (!left.empty()) {
      Box box = leading_box(left, counts);
      left.begin += product(box_sizes(box));
      for (size_t axis = 0; axis < box.size(); ++axis) {
        box[axis] = {box[axis].begin * grid.patch[axis], box[axis].end * grid.patch[axis]};
      }
      const at::Tensor pixels = read_pixels(series, record, window, readable, box);
      parts.push_back(models::to_patches(pixels.unsqueeze(0), grid.patch)[0]);
    }
  }
  const std::array shape{total_size(patches), grid.patch_pixels(), series.channels()};
  return parts.empty() ? at::full(shape, NAN, at::kFloat)
                       : (parts.size() == 1 ? parts[0] : at::cat(parts)).reshape(shape);
}

}  // namespace vitpar::fields
