#pragma once

// The part of a field that a model sees at once: tiles, random crops, and their patches.

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <vector>

#include "vitpar/core/patch_grid.h"
#include "vitpar/core/random.h"
#include "vitpar/fields/series.h"

namespace vitpar::fields {

Box whole_box(const std::vector<int64_t>& extent);
std::vector<int64_t> box_sizes(const Box& box);
// values: [(depth,) height, width, ...], which cover `of`. Returns a view of those within `part`.
at::Tensor part_of_box(const at::Tensor& values, const Box& of, const Box& part);

// Its boxes are in the field's indices.
struct Window {
  // What the model's input shows, from its first pixel on. Where the box is smaller than the input,
  // or reaches past the field, the input is padded.
  Box box;
  Box scored;                   // the part of the box whose targets count
  Box hidden;                   // a region whose values count as missing; may be empty
  std::array<bool, 3> flips{};  // whether the box is mirrored along each of its axes
};

// Evenly spread windows of one size that cover a field, in row-major order. They stay within the
// field, and each pixel is in the `scored` part of exactly one.
class Tiling {
 public:
  // Neighbours share at least `overlap` of their side, rounded down. With a `region`, only that is
  // scored, and the windows take what surrounds it as context.
  Tiling(const std::vector<int64_t>& extent, const std::vector<int64_t>& size, double overlap = 0,
         const Box& region = {});

  int64_t count() const;
  Window operator[](int64_t index) const;

 private:
  struct Tile {
    Span box, scored;
  };
  std::vector<std::vector<Tile>> tiles_;  // along each axis
};

struct CropOptions {
  std::vector<int64_t> size;
  // A slab across the field. A crop lies to one side of it, or hides it if that side is too narrow.
  Box held_out;
  bool flips = false;   // along x in 2-D, and along each axis in 3-D
  bool shifts = false;  // by up to an eighth of the size, which may lead past the field's edge
};

// Returns a random crop, as a function of the sample's number.
Window draw_crop(const std::vector<int64_t>& extent, const CropOptions& options,
                 const Random& random, int64_t sample);

// Returns [patches, patch pixels, channels] in the data's units, with NaN for what is missing,
// hidden or padding. It reads only these patches of the window, in at most five boxes for a span.
// With `only_scored`, the rest of the window is missing too.
at::Tensor read_patches(const Series& series, int64_t record, const Window& window,
                        const PatchGrid& grid, const std::vector<Span>& patches,
                        bool only_scored = false);

}  // namespace vitpar::fields
