#pragma once

#include <string_view>

#include "vitpar/core/random.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::ops {

// A part of one dropout's mask. A sample's elements have global indices; element i is kept if the
// i-th 16 random bits of that sample are at least `probability` x 65,536.
struct MaskRows {
  Random random;
  double probability = 0;
  Span samples;
  at::Tensor starts;  // int64 [rows]: the global index of each row's first element
  int64_t width = 0;
};

// bool [samples, rows, width], true where kept, on the device of `starts`.
at::Tensor keep_mask(const MaskRows& rows);
// The same bits from plain ATen operations, on any device.
at::Tensor keep_mask_reference(const MaskRows& rows);

inline void check_probability(const char* operation, double probability) {
  require(probability >= 0 && probability < 1, operation, ": the dropout probability ", probability,
          " is not at least 0 and below 1");
}

// x: [batch, residual tokens, width], tokens as in the microbatch's layout. `site` tells this
// dropout from the model's others.
at::Tensor dropout(const at::Tensor& x, double probability, std::string_view site,
                   const Microbatch& microbatch);

}  // namespace vitpar::ops
