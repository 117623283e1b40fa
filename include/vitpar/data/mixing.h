#pragma once

// Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019), on any part of two samples' patches.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "vitpar/core/patch_grid.h"
#include "vitpar/core/span.h"

namespace vitpar::data {

// Each alpha is that of a Beta(alpha, alpha), and 0 turns its method off. With both methods, a step
// takes either with the probability 1/2.
struct MixOptions {
  double mixup_alpha = 0;
  double cutmix_alpha = 0;
  uint64_t seed = 1234;

  bool mixes() const { return mixup_alpha > 0 || cutmix_alpha > 0; }
};

// How each sample of one step is mixed with its partner.
struct Mix {
  double share = 1;       // of the sample itself, in its pixels and so in its label
  std::vector<Span> box;  // CutMix: the partner's pixels, along each axis; none for Mixup
};

// The result depends on the arguments alone, so every rank draws the same.
Mix draw_mix(const MixOptions& options, const std::vector<int64_t>& extent, int64_t step);

// sample, partner: contiguous float32 [patches, patch_elements] on the CPU, which hold these
// `patches` of the grid. Changes `sample` in place.
void apply_mix(const Mix& mix, const PatchGrid& grid, const std::vector<Span>& patches,
               const at::Tensor& sample, const at::Tensor& partner);

}  // namespace vitpar::data
