#pragma once

#include <memory>

#include "vitpar/nn/dropout.h"
#include "vitpar/nn/mlp.h"
#include "vitpar/nn/norm.h"
#include "vitpar/nn/self_attention.h"

namespace vitpar::nn {

// The pre-norm transformer layer of every model here.
class Block : public torch::nn::Module {
 public:
  Block(const Scope& scope, const TransformerOptions& options)
      : parallel_residual_(options.parallel_residual),
        selective_(options.recompute == Recompute::selective),
        attention_norm_(scope.add<Norm>(*this, "attention_norm", options.hidden, options.norm)),
        attention_(scope.add<SelfAttention>(*this, "attention", options)),
        attention_dropout_(scope.add<Dropout>(*this, "attention_dropout", options.hidden_dropout)),
        mlp_norm_(scope.add<Norm>(*this, "mlp_norm", options.hidden, options.norm)),
        mlp_(scope.add<Mlp>(*this, "mlp", options)),
        mlp_dropout_(scope.add<Dropout>(*this, "mlp_dropout", options.hidden_dropout)) {}

  // x: [batch, residual tokens, hidden]
  at::Tensor forward(const at::Tensor& x, const ops::Microbatch& microbatch,
                     const ops::Rotary& rotary = {}) const {
    const auto first = ops::add_and_norm(x, {}, attention_norm_->call(), microbatch);
    const auto attended = attention_dropout_->branch(
        attention_->forward_biased(input_of(attention_norm_, first), microbatch, rotary));
    const auto second = ops::add_and_norm(
        first.stream, parallel_residual_ ? ops::Branch{} : attended, mlp_norm_->call(), microbatch);
    const auto middle = parallel_residual_
                            ? ops::add_and_norm(second.stream, attended, {}, microbatch).stream
                            : second.stream;
    const auto mixed = mlp_->forward_biased(input_of(mlp_norm_, second), microbatch);
    return ops::add_and_norm(middle, mlp_dropout_->branch(mixed), {}, microbatch).stream;
  }

 private:
  ops::LinearInput input_of(const std::shared_ptr<Norm>& norm,
                            const ops::Residual& residual) const {
    return {residual.normed, [norm](const at::Tensor& x) { return norm->forward(x); },
            residual.stream, selective_};
  }

  bool parallel_residual_;
  bool selective_;
  std::shared_ptr<Norm> attention_norm_;
  std::shared_ptr<SelfAttention> attention_;
  std::shared_ptr<Dropout> attention_dropout_;
  std::shared_ptr<Norm> mlp_norm_;
  std::shared_ptr<Mlp> mlp_;
  std::shared_ptr<Dropout> mlp_dropout_;
};

}  // namespace vitpar::nn
