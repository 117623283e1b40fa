#pragma once

#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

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
    up_ = scope.add<Linear>(*this, "up", options.hidden, outputs,
                            options.input_linear(options.mlp_bias));
    down_ = scope.add<Linear>(*this, "down", width, options.hidden,
                              options.output_linear(options.mlp_bias));
  }

  // x: [batch, residual tokens, hidden]
  at::Tensor forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    const auto function = [kind = activation_](const at::Tensor& up) { return activate(kind, up); };
    return down_->forward({function, up_->forward(x, microbatch), selective_}, microbatch);
  }

 private:
  // Backward overwrites what only this layer sees. The MLP's inside is the widest part of a block,
  // and a new tensor there would be the peak of its memory.
  static at::Tensor activate(Activation kind, const at::Tensor& x) {
    if (kind == Activation::relu) {
      return x.relu_();
    }
    return dist::differentiable({x}, [&] {
      return kind == Activation::swiglu ? swiglu(x)
                                        : gelu(x, kind == Activation::gelu ? "none" : "tanh");
    })[0];
  }

  static dist::Taped gelu(const at::Tensor& x, const char* approximation) {
    const auto backward = [approximation](const dist::BackwardCall& in) {
      auto grad = in.grads[0];
      return Tensors{at::gelu_backward_out(grad, grad, in.saved[0], approximation)};
    };
    return {{at::gelu(x, approximation)}, {x}, backward};
  }

  // x: the gate's outputs, then the others.
  static dist::Taped swiglu(const at::Tensor& x) {
    const auto backward = [](const dist::BackwardCall& in) {
      const auto both = in.saved[0].detach();
      auto halves = both.chunk(2, -1);
      const auto up_grad = at::silu(halves[0]).mul_(in.grads[0]);
      at::silu_backward_out(halves[0], halves[1].mul_(in.grads[0]), halves[0]);
      halves[1].copy_(up_grad);
      return Tensors{both};
    };
    const auto halves = x.chunk(2, -1);
    return {{at::silu(halves[0]).mul_(halves[1])}, {x}, backward};
  }

  Activation activation_;
  bool selective_;
  std::shared_ptr<Linear> up_, down_;
};

}  // namespace vitpar::nn
