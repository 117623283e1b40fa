#pragma once

// Layer scale and stochastic depth, which both multiply a block's branch.

#include <ATen/ops/addcmul.h>
#include <ATen/ops/empty.h>

#include <string>

#include "vitpar/nn/scope.h"
#include "vitpar/nn/transformer_options.h"
#include "vitpar/ops/norm.h"

namespace vitpar::nn {

// Multiplies a branch by a learned vector, and in training drops it for whole samples. Whether a
// sample drops it is a function of the microbatch's seed, the scope's path and the sample's number.
// With neither `layer_scale` nor `drop_path` in the options, the branch stays as it is.
class BranchScale : public torch::nn::Module {
 public:
  BranchScale(const Scope& scope, const TransformerOptions& options)
      : site_(scope.path), drop_rate_(options.drop_path_of(scope.place.index)) {
    if (options.layer_scale) {
      weight_ =
          scope.add_parameter(*this, "weight", {options.hidden}, {.mean = *options.layer_scale});
      const auto hidden = static_cast<double>(options.hidden);
      scope.declare({.saved = {.residual = hidden}, .moved = {.residual = 8 * hidden}});
    }
  }

  ops::Branch forward(ops::Branch branch, const ops::Microbatch& microbatch) const {
    const auto [value, bias] = branch.output;
    auto factor = weight_;
    if (is_training() && drop_rate_ > 0) {
      const auto kept = draw_kept(value.size(0), microbatch).to(value.scalar_type());
      factor = factor.defined() ? kept * factor : kept;
    }
    if (factor.defined()) {
      branch.output = {bias.defined() ? at::addcmul(bias * factor, value, factor) : value * factor};
    }
    return branch;
  }

 private:
  // Returns [batch, 1, 1]: 0 for a sample that drops the branch, and otherwise 1 / (1 - rate).
  at::Tensor draw_kept(int64_t batch, const ops::Microbatch& microbatch) const {
    const Random random = microbatch.random(site_);
    const auto kept = at::empty({batch, 1, 1}, at::kDouble);
    for (int64_t i = 0; i < batch; ++i) {
      const bool drops = random.uniform(*microbatch.first_sample + i, 0) < drop_rate_;
      kept.data_ptr<double>()[i] = drops ? 0 : 1 / (1 - drop_rate_);
    }
    return upload(kept, microbatch.layout.mesh().device());
  }

  std::string site_;
  double drop_rate_;
  at::Tensor weight_;
};

}  // namespace vitpar::nn
