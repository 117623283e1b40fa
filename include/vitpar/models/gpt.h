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
  double label_smoothing = 0;  // in training mode
};

// A decoder-only language model: GPT-2, OPT, GPT-NeoX or Llama, by its options.
class Gpt : public torch::nn::Module {
 public:
  explicit Gpt(const GptOptions& options, const nn::Scope& scope = {}) : mesh_(scope.mesh) {
    const auto& shape = options.transformer.checked();
    const nn::VocabularyOptions table{options.vocab_size, shape.hidden, shape.init_std,
                                      options.vocab_row_multiple, options.label_smoothing};
    embedding_ = scope.add<nn::Vocabulary>(*this, "embedding", table);
    positions_ = scope.add<nn::PositionEmbedding>(*this, "positions", options.max_positions, shape);
    transformer_ = scope.add<nn::Transformer>(*this, "transformer", shape);
    head_ = options.tied ? embedding_ : scope.add<nn::Vocabulary>(*this, "head", table);
  }

  // The layout for a microbatch of sequences of this length.
  dist::SequenceLayout layout(int64_t tokens) const {
    return {mesh_, {.tokens = tokens, .causal = true}};
  }

  // tokens: int64 [batch, local_tokens]. Returns [batch, residual tokens, hidden].
  at::Tensor hidden_states(const at::Tensor& tokens, const ops::Microbatch& microbatch) const {
    const auto& layout = microbatch.layout;
    require(layout.causal() && layout.mesh().has_shape_of(mesh_),
            "Gpt: the layout must be causal and of the model's mesh; take it from Gpt::layout");
    require(tokens.dim() == 2 && tokens.size(1) == layout.local_tokens(), "Gpt: expected [batch, ",
            layout.local_tokens(), "] tokens, as layout.shard gives them; got ", tokens.sizes());
    const auto embedded = positions_->forward(embedding_->embed(tokens, microbatch), microbatch);
    return transformer_->forward(embedded, microbatch);
  }

  // The logits [batch, local_tokens, vocab_size]. To train, `loss_sum` needs much less memory.
  at::Tensor forward(const at::Tensor& tokens, const ops::Microbatch& microbatch) const {
    return head_->logits(hidden_states(tokens, microbatch), microbatch);
  }

  // The sum of the cross-entropies of the local targets, the same on each tensor rank.
  // targets: as `tokens`, with `ops::kIgnoreTarget` where there is none, as in padding.
  at::Tensor loss_sum(const at::Tensor& tokens, const at::Tensor& targets,
                      const ops::Microbatch& microbatch) const {
    return head_->loss_sum(hidden_states(tokens, microbatch), targets, microbatch);
  }

 private:
  dist::Mesh mesh_;
  std::shared_ptr<nn::Vocabulary> embedding_, head_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> transformer_;
};

}  // namespace vitpar::models
