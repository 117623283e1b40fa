#pragma once

// Cuts images or volumes into a ViT's patches.

#include <vector>

#include "vitpar/core/error.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::models {

// images: [batch, channels, (depth,) height, width]. Returns [batch, patches, patch_elements], with
// the patches in row-major order and each flattened channel-last.
inline at::Tensor patchify(const at::Tensor& images, int64_t patch) {
  const int64_t axes = images.dim() - 2;
  require((axes == 2 || axes == 3) && patch > 0,
          "patchify: expected [batch, channels, (depth,) height, width] and a positive patch; got ",
          images.sizes(), " and ", patch);
  auto cut = images;
  for (int64_t axis = 2; axis < images.dim(); ++axis) {
    require(images.size(axis) % patch == 0, "patchify: the patch size ", patch,
            " does not divide the sides of ", images.sizes());
    cut = cut.unfold(axis, patch, patch);
  }
  return cut.movedim(1, -1).flatten(axes + 1).flatten(1, axes);
}

}  // namespace vitpar::models
