#pragma once

// Cuts images or volumes into a ViT's patches, and puts them together again.

#include <ATen/ops/constant_pad_nd.h>

#include <vector>

#include "vitpar/core/error.h"
#include "vitpar/core/patch_grid.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::models {

// fields: [batch, (depth,) height, width, channels]. Returns [batch, patches, patch_elements], with
// the patches in row-major order and each flattened channel-last. Padding gets the value `fill`.
inline at::Tensor to_patches(const at::Tensor& fields, const PatchSize& patch, double fill = 0) {
  const int64_t axes = fields.dim() - 2;
  require(axes == 2 || axes == 3,
          "to_patches: expected [batch, (depth,) height, width, channels]; got ", fields.sizes());
  const PatchGrid grid(fields.sizes().slice(1, axes).vec(), patch);
  std::vector<int64_t> padding{0, 0};  // from the last axis on
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    padding.insert(padding.end(), {0, grid.padded()[axis] - grid.extent[axis]});
  }
  auto cut = grid.is_padded() ? at::constant_pad_nd(fields, padding, fill) : fields;
  for (int64_t axis = 0; axis < axes; ++axis) {
    cut = cut.unfold(axis + 1, grid.patch[axis], grid.patch[axis]);
  }
  return cut.movedim(axes + 1, -1).flatten(axes + 1).flatten(1, axes);
}

// Undoes `to_patches`, and drops the padding.
inline at::Tensor from_patches(const at::Tensor& patches, const PatchGrid& grid) {
  require(patches.dim() == 3 && patches.size(1) == grid.count() &&
              patches.size(2) % grid.patch_pixels() == 0,
          "from_patches: expected [batch, ", grid.count(), ", ", grid.patch_pixels(),
          " x channels]; got ", patches.sizes());
  const int64_t axes = std::ssize(grid.extent);
  auto sides = grid.patch;
  sides.push_back(patches.size(2) / grid.patch_pixels());
  auto fields = patches.unflatten(2, sides).unflatten(1, grid.counts());
  for (int64_t axis = 0; axis < axes; ++axis) {
    fields = fields.movedim(axes + 1 + axis, 2 * axis + 2);
  }
  for (int64_t axis = 1; axis <= axes; ++axis) {
    fields = fields.flatten(axis, axis + 1).narrow(axis, 0, grid.extent[axis - 1]);
  }
  return fields;
}

// Does what `to_patches` does, for images: [batch, channels, (depth,) height, width].
inline at::Tensor patchify(const at::Tensor& images, const PatchSize& patch) {
  require(images.dim() == 4 || images.dim() == 5,
          "patchify: expected [batch, channels, (depth,) height, width]; got ", images.sizes());
  return to_patches(images.movedim(1, -1), patch);
}

}  // namespace vitpar::models
