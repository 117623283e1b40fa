#pragma once

// One vector for each sample, from hidden states whose tokens are spread over ranks.

#include "vitpar/ops/microbatch.h"

namespace vitpar::nn {

enum class Pooling : uint8_t {
  class_token,     // the token at position 0
  mean,            // the mean of the tokens that are not padding
  class_and_mean,  // the token at position 0 and the mean of the others, in twice the width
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
  const int64_t class_tokens = pooling == Pooling::mean ? 0 : 1;
  const int64_t held = shard.spans.front().begin == 0 ? class_tokens : 0;
  Tensors own;
  if (class_tokens > 0) {
    own.push_back(hidden.narrow(1, 0, held).sum(1, false, wide));
  }
  if (pooling != Pooling::class_token) {
    const auto lengths = microbatch.valid_lengths(hidden.size(0)).unsqueeze(1);
    const auto left_out =
        shard.positions.ge(lengths).logical_or(shard.positions.lt(held)).unsqueeze(2);
    own.push_back(hidden.masked_fill(left_out, 0)
                      .sum(1, false, wide)
                      .div(lengths.sub(class_tokens).clamp_min(1)));
  }
  return layout.count_once(layout.sum_over_tokens(at::cat(own, 1)).to(hidden.scalar_type()));
}

}  // namespace vitpar::nn
