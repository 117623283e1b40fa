#pragma once

// Absolute positions, which are added to the embedded tokens.

#include "vitpar/nn/scope.h"
#include "vitpar/nn/transformer_options.h"
#include "vitpar/ops/embedding.h"
#include "vitpar/ops/microbatch.h"
#include "vitpar/ops/positions.h"

namespace vitpar::nn {

// Adds learned or sinusoidal positions. Rotary ones are applied in attention instead.
class PositionEmbedding : public torch::nn::Module {
 public:
  PositionEmbedding(const Scope& scope, int64_t max_positions, const TransformerOptions& options)
      : kind_(options.positions), grid_(options.grid) {
    if (kind_ == Positions::learned) {
      weight_ = scope.add_parameter(*this, "weight", {max_positions, options.hidden},
                                    {.std = options.init_std});
      sharded_ = scope.shard({weight_});
    }
  }

  // x: [batch, residual tokens, hidden]
  at::Tensor forward(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    const auto& layout = microbatch.layout;
    const auto& shard = layout.residual();
    require(x.dim() == 3 && x.size(1) == shard.size(), "the layout gives this rank ", shard.size(),
            " tokens, but the embedded input has shape ", x.sizes());

    switch (kind_) {
      case Positions::learned:
        require(layout.tokens() <= weight_.size(0), "a sequence of ", layout.tokens(),
                " tokens is longer than the ", weight_.size(0), " learned positions");
        return dist::with_weights<dist::Reads::in_forward>(sharded_, [&] {
          return x + ops::embedding(weight_, microbatch.position_ids(shard), {weight_.size(0)});
        });
      case Positions::sinusoidal:
        return x + ops::sinusoid(microbatch.position_ids(shard), x.size(2), x.scalar_type());
      case Positions::sincos:
        return x + ops::axial_sinusoid(microbatch.position_ids(shard), grid_, x.size(2),
                                       x.scalar_type());
      default:
        return x;
    }
  }

 private:
  Positions kind_;
  ops::TokenGrid grid_;
  at::Tensor weight_;
  std::shared_ptr<dist::ShardedWeights> sharded_;
};

}  // namespace vitpar::nn
