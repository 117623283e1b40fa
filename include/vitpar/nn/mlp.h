#pragma once

#include <memory>
#include <vector>

#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"

namespace vitpar::nn {

class Mlp : public torch::nn::Module {
 public:
  Mlp(const Scope& scope, const TransformerOptions& options) : activation_(options.activation) {
    const int64_t width = options.checked().ffn_width();
    std::vector<Linear::Output> outputs{{"up", width}};
    if (activation_ == Activation::swiglu) {
      outputs.insert(outputs.begin(), {"gate", width});
    }
    up_ = scope.add<Linear>(*this, "up", options.hidden, outputs, options.input_linear());
    down_ = scope.add<Linear>(*this, "down", width, options.hidden, options.output_linear());
  }

  // x: [batch, local_tokens, hidden]
  at::Tensor forward(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    return down_->forward(activate(up_->forward(x, microbatch)), microbatch);
  }

 private:
  at::Tensor activate(const at::Tensor& x) const {
    switch (activation_) {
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
  std::shared_ptr<Linear> up_, down_;
};

}  // namespace vitpar::nn
