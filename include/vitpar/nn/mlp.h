#pragma once

// The feed-forward half of a transformer block.

#include <memory>
#include <vector>

#include "vitpar/nn/dropout.h"
#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"

namespace vitpar::nn {

// dropout(down(activation(up(x)))). With SwiGLU, the inside is silu(gate(x)) x up(x). The tensor
// ranks cut the inside.
class Mlp : public torch::nn::Module {
 public:
  Mlp(const Scope& scope, const TransformerOptions& options)
      : activation_(options.activation),
        // ReLU works in place, so there is nothing to save.
        recomputes_activation_(scope.recompute == Recompute::selective &&
                               activation_ != Activation::relu) {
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
    dropout_ = register_module("dropout", Dropout::after(scope, options.hidden_dropout));

    // The activation keeps its inputs. `down` keeps the output, unless it can do without.
    const auto hidden = static_cast<double>(options.hidden);
    const bool down_keeps_nothing = recomputes_activation_ || activation_ == Activation::relu;
    const int64_t saved = width * (std::ssize(outputs) - (down_keeps_nothing ? 1 : 0));
    // Both passes move the inputs and the output, and backward also the inputs' gradients.
    const int64_t moved = width * (3 * std::ssize(outputs) + 2);
    scope.declare({.saved = {scope.recompute == Recompute::selective ? -hidden : 0,
                             static_cast<double>(saved)},
                   .working = {.sharded = static_cast<double>(width), .whole = 2 * hidden},
                   .moved = {.sharded = static_cast<double>(moved)}});
  }

  // x: [batch, residual tokens, hidden]. Returns a branch of that shape, to add to a `Stream`.
  ops::Branch forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    const auto [inner, bias] = up_->forward_biased(x, microbatch);
    const auto activate = [kind = activation_, added = bias](const at::Tensor& up) {
      return ops::activate(kind, {up, added});
    };
    return dropout_->branch(
        down_->forward_biased({activate, inner, recomputes_activation_}, microbatch));
  }

 private:
  Activation activation_;
  bool recomputes_activation_;
  std::shared_ptr<Linear> up_, down_;
  std::shared_ptr<Dropout> dropout_;
};

}  // namespace vitpar::nn
