#pragma once

// The transformer block, and the interface for a block of your own.

#include <memory>

#include "vitpar/nn/branch_scale.h"
#include "vitpar/nn/expert_mlp.h"
#include "vitpar/nn/norm.h"
#include "vitpar/nn/self_attention.h"
#include "vitpar/nn/stream.h"

namespace vitpar::nn {

// One layer of a `Transformer`, which places it in a pipeline stage, shards its weights under
// ZeRO 3 and recomputes it when asked.
class Block : public torch::nn::Module {
 public:
  virtual void forward(Stream& stream, const ops::Microbatch& microbatch) = 0;
};

// Returns the value of `TransformerOptions::block` for a class that derives from `Block`, and whose
// constructor takes a `Scope` and the `TransformerOptions`.
template <typename Own>
BlockFactory block_of() {
  return [](const Scope& scope, const TransformerOptions& options) {
    return std::make_shared<Own>(scope, options);
  };
}

// The block of GPT-2, Llama and the ViT.
class PreNormBlock : public Block {
 public:
  PreNormBlock(const Scope& scope, const TransformerOptions& options)
      : attention_norm_(scope.add<Norm>(*this, "attention_norm", options.hidden, options.norm)),
        attention_(scope.add<SelfAttention>(*this, "attention", options)),
        mlp_norm_(scope.add<Norm>(*this, "mlp_norm", options.hidden, options.norm)),
        mlp_(add_feed_forward(scope, *this, "mlp", options)),
        attention_scale_(scope.add<BranchScale>(*this, "attention_scale", options)),
        mlp_scale_(scope.add<BranchScale>(*this, "mlp_scale", options)) {}

  void forward(Stream& stream, const ops::Microbatch& microbatch) override {
    stream += attention_branch(stream.normed(attention_norm_), microbatch);
    stream += mlp_branch(stream.normed(mlp_norm_), microbatch);
  }

 protected:
  ops::Branch attention_branch(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return attention_scale_->forward(attention_->forward(x, microbatch), microbatch);
  }

  ops::Branch mlp_branch(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return mlp_scale_->forward(mlp_->forward(x, microbatch), microbatch);
  }

  std::shared_ptr<Norm> attention_norm_;
  std::shared_ptr<SelfAttention> attention_;
  std::shared_ptr<Norm> mlp_norm_;
  std::shared_ptr<FeedForward> mlp_;
  std::shared_ptr<BranchScale> attention_scale_, mlp_scale_;
};

// The block of GPT-NeoX, in which attention and the MLP both read the block's input.
class ParallelBlock : public PreNormBlock {
 public:
  ParallelBlock(const Scope& scope, const TransformerOptions& options)
      : PreNormBlock(scope, options) {
    // Both norms keep the same tensor.
    scope.declare({.saved = {.residual = -static_cast<double>(options.hidden)}});
  }

  void forward(Stream& stream, const ops::Microbatch& microbatch) override {
    const auto attended = attention_branch(stream.normed(attention_norm_), microbatch);
    const auto mlp_input = stream.normed(mlp_norm_);
    stream += attended;
    stream += mlp_branch(mlp_input, microbatch);
  }
};

}  // namespace vitpar::nn
