#pragma once

#include <memory>

#include "vitpar/nn/position_embedding.h"
#include "vitpar/nn/transformer.h"
#include "vitpar/nn/vocabulary.h"

namespace vitpar::models {

struct GptOptions {
  nn::TransformerOptions transformer;
  int64_t vocab_size = 0;
  int64_t max_positions = 0;  // of learned positions
  bool tied = true;           // whether the embedding is the head too
  int64_t vocab_row_multiple = 128;
};

// A decoder-only language model: GPT-2, OPT, GPT-NeoX or Llama, by its options.
class Gpt : public torch::nn::Module {
 public:
  explicit Gpt(const GptOptions& options, const nn::Scope& scope = {}) : mesh_(scope.mesh) {
    const auto& shape = options.transformer.checked();
    const nn::VocabularyOptions table{options.vocab_size, shape.hidden, shape.init_std,
                                      options.vocab_row_multiple};
    embedding_ = scope.add<nn::Vocabulary>(*this, "embedding", table);
    positions_ = scope.add<nn::PositionEmbedding>(*this, "positions", options.max_positions, shape);
    transformer_ = scope.add<nn::Transformer>(*this, "transformer", shape);
    head_ = options.tied ? embedding_ : scope.add<nn::Vocabulary>(*this, "head", table);
  }

  // The layout for a microbatch of sequences of this length.
  dist::SequenceLayout layout(int64_t tokens) const {
    return {mesh_, {.tokens = tokens, .causal = true}};
  }

  // tokens: int64 [batch, local_tokens]. Returns the hidden states [batch, local_tokens, hidden].
  at::Tensor forward(const at::Tensor& tokens, const ops::Microbatch& microbatch) const {
    require(microbatch.layout.causal(), "Gpt: the layout must be causal; take it from Gpt::layout");
    const auto embedded = positions_->forward(embedding_->embed(tokens), microbatch);
    return transformer_->forward(embedded, microbatch);
  }

  // hidden: [..., hidden]. Returns [..., vocab_size].
  at::Tensor logits(const at::Tensor& hidden) const { return head_->logits(hidden); }

  // The sum of the cross-entropies of this rank's targets. targets: as `tokens`, with
  // `ops::kIgnoreTarget` where there is none.
  at::Tensor loss_sum(const at::Tensor& tokens, const at::Tensor& targets,
                      const ops::Microbatch& microbatch) const {
    return head_->loss_sum(forward(tokens, microbatch), targets, microbatch);
  }

 private:
  dist::Mesh mesh_;
  std::shared_ptr<nn::Vocabulary> embedding_, head_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> transformer_;
};

}  // namespace vitpar::models
