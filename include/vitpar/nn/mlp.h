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
    up_ = scope.add<Linear>(*this, "up", options.hidden, outputs, options.input_linear());
    down_ = scope.add<Linear>(*this, "down", width, options.hidden, options.output_linear());
  }

  // x: [batch, residual tokens, hidden]
  at::Tensor forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    const auto function = [kind = activation_](const at::Tensor& up) { return activate(kind, up); };
    return down_->forward({function, up_->forward(x, microbatch), selective_}, microbatch);
  }

 private:
  static at::Tensor activate(Activation kind, const at::Tensor& x) {
    switch (kind) {
      case Activation::gelu:
        return at::gelu(x);
      case Activation::gelu_tanh:
        return at::gelu(x, "tanh");
      case Activation::relu:
        return x.relu_();
      default: {
        const auto halves = x.chunk(2, -1);
        return at::silu(halves[0]) * halves[1];
      }
    }
  }

  Activation activation_;
  bool selective_;
  std::shared_ptr<Linear> up_, down_;
};

}  // namespace vitpar::nn
