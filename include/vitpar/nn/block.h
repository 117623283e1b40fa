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
    const auto attended = attention_->forward(normed(attention_norm_, x), microbatch, rotary);
    const auto middle = x + attention_dropout_->forward(attended, microbatch);
    const auto mixed =
        mlp_->forward(normed(mlp_norm_, parallel_residual_ ? x : middle), microbatch);
    return middle + mlp_dropout_->forward(mixed, microbatch);
  }

 private:
  ops::LinearInput normed(const std::shared_ptr<Norm>& norm, const at::Tensor& x) const {
    return {[norm](const at::Tensor& input) { return norm->forward(input); }, x, selective_};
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
