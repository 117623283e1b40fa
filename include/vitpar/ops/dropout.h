#pragma once

// Dropout whose mask depends only on the global sample and element, and so not on the layout.

#include <string_view>

#include "vitpar/core/random.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::ops {

// Some rows of one dropout mask. A sample's elements have global indices; element i is kept if the
// i-th 16 random bits of that sample are at least `probability` x 65,536.
struct MaskRows {
  Random random;
  double probability = 0;
  Span samples;
  at::Tensor starts;  // int64 [rows]: the global index of each row's first element
  int64_t width = 0;
};

// Returns the mask as bool [samples, rows, width], true where kept, on the device of `starts`.
at::Tensor keep_mask(const MaskRows& rows);
// Computes the same mask as `keep_mask` with plain ATen operations, on any device.
at::Tensor keep_mask_reference(const MaskRows& rows);

// Throws an InputError that names `operation` unless the probability is in [0, 1).
inline void check_probability(const char* operation, double probability) {
  require(probability >= 0 && probability < 1, operation, ": the dropout probability ", probability,
          " is not at least 0 and below 1");
}

// Applies dropout to x: [batch, residual tokens, width], tokens as in the microbatch's layout,
// or to pooled vectors: [batch, width].
// `site` is a name that distinguishes this dropout from the model's others.
at::Tensor dropout(const at::Tensor& x, double probability, std::string_view site,
                   const Microbatch& microbatch);

}  // namespace vitpar::ops
