#pragma once

// The feed-forward half of a transformer block.

#include <memory>
#include <vector>

#include "vitpar/nn/dropout.h"
#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"

namespace vitpar::nn {

// What a block applies to each token by itself: an `Mlp`, or an `ExpertMlp`.
class FeedForward : public torch::nn::Module {
 public:
  // x: [batch, residual tokens, hidden]. Returns a branch of that shape, to add to a `Stream`.
  virtual ops::Branch forward(const ops::LinearInput& x,
                              const ops::Microbatch& microbatch) const = 0;
};

namespace detail {

inline std::vector<Linear::Output> up_projections(Activation activation, int64_t width) {
  if (activation == Activation::swiglu) {
    return {{"gate", width}, {"up", width}};
  }
  return {{"up", width}};
}

// The activation function between an MLP's two linear layers.
class MlpActivation {
 public:
  MlpActivation(const Scope& scope, Activation kind)
      : kind_(kind),
        // ReLU works in place, so there is nothing to save.
        recomputes_(scope.recompute == Recompute::selective && kind != Activation::relu) {}

  ops::LinearInput operator()(const ops::Biased& inner) const {
    const auto activate = [kind = kind_, bias = inner.bias](const at::Tensor& up) {
      return ops::activate(kind, {up, bias});
    };
    return {activate, inner.value, recomputes_};
  }

  // Returns the cost of `width` outputs for each token.
  Cost cost(int64_t width) const {
    const auto outputs = static_cast<double>(width);
    const double inputs = kind_ == Activation::swiglu ? 2 * outputs : outputs;
    // The activation keeps its inputs. The next layer keeps the output, unless it can do without.
    const bool next_keeps_nothing = recomputes_ || kind_ == Activation::relu;
    // Both passes move the inputs and the output, and backward also the inputs' gradients.
    return {.saved = {.sharded = inputs - (next_keeps_nothing ? outputs : 0)},
            .working = {.sharded = outputs},
            .moved = {.sharded = 3 * inputs + 2 * outputs}};
  }

 private:
  Activation kind_;
  bool recomputes_;
};

}  // namespace detail

// dropout(down(activation(up(x)))). With SwiGLU, the inside is silu(gate(x)) x up(x). The tensor
// ranks cut the inside.
class Mlp : public FeedForward {
 public:
  Mlp(const Scope& scope, const TransformerOptions& options)
      : activation_(scope, options.activation) {
    const int64_t width = options.checked().ffn_width();
    LinearOptions up = options.input_linear(options.mlp_bias);
    up.bias_apart = true;
    up_ = scope.add<Linear>(*this, "up", options.hidden,
                            detail::up_projections(options.activation, width), up);
    down_ = scope.add<Linear>(*this, "down", width, options.hidden,
                              options.output_linear(options.mlp_bias));
    dropout_ = register_module("dropout", Dropout::after(scope, options.hidden_dropout));

    const auto hidden = static_cast<double>(options.hidden);
    Cost cost = activation_.cost(width);
    cost.saved.residual = scope.recompute == Recompute::selective ? -hidden : 0;
    cost.working.whole = 2 * hidden;
    scope.declare(cost);
  }

  ops::Branch forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const override {
    return dropout_->branch(
        down_->forward_biased(activation_(up_->forward_biased(x, microbatch)), microbatch));
  }

 private:
  detail::MlpActivation activation_;
  std::shared_ptr<Linear> up_, down_;
  std::shared_ptr<Dropout> dropout_;
};

}  // namespace vitpar::nn
