#pragma once

// One vector for each sample, from hidden states whose tokens are spread over ranks.

#include "vitpar/ops/microbatch.h"

namespace vitpar::nn {

enum class Pooling : uint8_t {
  class_token,  // the token at position 0
  mean,         // the mean of the tokens that are not padding
};

// hidden: [batch, residual tokens, width]. Returns [batch, width], the same on all ranks that share
// the samples. Pass a loss of the result through `SequenceLayout::share_of`, so that the layers
// after this one count it once too; the trainer does that for `Targets::per_sample`.
inline at::Tensor pool(const at::Tensor& hidden, Pooling pooling,
                       const ops::Microbatch& microbatch) {
  const auto& layout = microbatch.layout;
  const auto& shard = layout.residual();
  require(hidden.dim() == 3 && hidden.size(1) == shard.size(), "pool: expected [batch, ",
          shard.size(), ", width]; got ", hidden.sizes());
  const auto wide = accumulation_type(hidden.scalar_type());
  at::Tensor own;
  if (pooling == Pooling::class_token) {
    own = hidden.narrow(1, 0, shard.spans.front().begin == 0 ? 1 : 0).sum(1, false, wide);
  } else {
    const auto lengths = microbatch.valid_lengths(hidden.size(0)).unsqueeze(1);
    const auto padding = shard.positions.ge(lengths).unsqueeze(2);
    own = hidden.masked_fill(padding, 0).sum(1, false, wide).div(lengths.clamp_min(1));
  }
  own = dist::sum(own, layout.mesh().residual(), dist::Loss::shares);
  own = dist::sum(own, layout.mesh().sequence(), dist::Loss::shares);
  return layout.count_once(own.to(hidden.scalar_type()));
}

}  // namespace vitpar::nn
