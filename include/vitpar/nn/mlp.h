#pragma once

#include <memory>
#include <vector>

#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"

namespace vitpar::nn {

class Mlp : public torch::nn::Module {
 public:
  Mlp(const Scope& scope, const TransformerOptions& options)
      : activation_(options.activation),
        // ReLU works in place, so there is nothing to save.
        selective_(options.recompute == Recompute::selective && activation_ != Activation::relu) {
    const int64_t width = options.checked().ffn_width();
    std::vector<Linear::Output> outputs{{"up", width}};
    if (activation_ == Activation::swiglu) {
      outputs.insert(outputs.begin(), {"gate", width});
    }
    LinearOptions up = options.input_linear(options.mlp_bias);
    up.bias_apart = true;
    up_ = scope.add<Linear>(*this, "up", options.hidden, outputs, up);
    down_ = scope.add<Linear>(*this, "down", width, options.hidden,
                              options.output_linear(options.mlp_bias));
  }

  // x: [batch, residual tokens, hidden]
  at::Tensor forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return forward_biased(x, microbatch).sum();
  }

  ops::Biased forward_biased(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    const auto [inner, bias] = up_->forward_biased(x, microbatch);
    const auto function = [kind = activation_, added = bias](const at::Tensor& up) {
      return ops::activate(kind, {up, added});
    };
    return down_->forward_biased({function, inner, selective_}, microbatch);
  }

 private:
  Activation activation_;
  bool selective_;
  std::shared_ptr<Linear> up_, down_;
};

}  // namespace vitpar::nn
