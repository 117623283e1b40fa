#pragma once

// The decoder-only language model.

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
  double z_loss = 0;           // in training mode, the coefficient of (log Z)² in each token's loss
};

// A decoder-only language model: GPT-2, OPT, GPT-NeoX, Llama, Qwen or Mistral, by its options. A
// pipeline rank builds only its own stages.
class Gpt : public torch::nn::Module {
 public:
  explicit Gpt(const GptOptions& options, const nn::Scope& scope = {})
      : options_(options), scope_(scope) {
    const auto& shape = options.transformer.checked();
    scope.stages.require_to_suit(scope.mesh);
    const bool spread = scope.stages.vocabulary_parallel;
    const nn::VocabularyOptions table{
        options.vocab_size,      shape.hidden, shape.init_std, options.vocab_row_multiple,
        options.label_smoothing, spread,       options.z_loss};
    // Tables that are spread over the pipeline run as a stage before the first and after the last.
    const auto start = spread ? scope.first_stage().in_stage(-1) : scope.first_stage();
    const auto end =
        spread ? scope.last_stage().in_stage(scope.stages.count()) : scope.last_stage();

    embedding_ = start.add<nn::Vocabulary>(*this, "embedding", table);
    positions_ = scope.first_stage().add<nn::PositionEmbedding>(*this, "positions",
                                                                options.max_positions, shape);
    const auto tied = !options.tied || embedding_
                          ? embedding_
                          : end.add<nn::Vocabulary>(*this, "embedding", table);
    transformer_ = scope.add<nn::Transformer>(*this, "transformer", shape);
    head_ = options.tied && end.is_here() ? tied : end.add<nn::Vocabulary>(*this, "head", table);
    nn::Vocabulary::declare_head(end / "head", table);
    if (options.tied && tied && (spread || scope.stages.count() > 1)) {
      dist::tie(tied->weight(), (scope / "embedding").path);
    }
  }

  Gpt(const GptOptions& options, const nn::Scope& scope, const nn::Stages& stages)
      : Gpt(options, scope.with_stages(stages)) {}

  const GptOptions& options() const { return options_; }
  const dist::Mesh& mesh() const { return scope_.mesh; }

  // Returns the layout for a microbatch of sequences of this length.
  dist::SequenceLayout layout(int64_t tokens) const {
    return {scope_.mesh, {.tokens = tokens, .causal = true}};
  }

  // tokens: int64 [batch, local_tokens]. Returns the final norm's output, [batch, residual tokens,
  // hidden]. In a pipeline this and `forward` are for inference, and every rank calls them.
  at::Tensor hidden_states(const at::Tensor& tokens, const ops::Microbatch& microbatch) const {
    check(tokens, microbatch);
    const auto own = embedding_ ? embedding_->embed(tokens, microbatch) : at::Tensor();
    const auto x = nn::detail::from_pipeline(
        scope_, own,
        {tokens.size(0), microbatch.layout.residual().size(), options_.transformer.hidden});
    return transformer_->forward(positions_ ? positions_->forward(x, microbatch) : x, microbatch);
  }

  // Returns the logits [batch, local_tokens, vocab_size]. To train, `loss_sum` needs much less
  // memory.
  at::Tensor forward(const at::Tensor& tokens, const ops::Microbatch& microbatch) const {
    return logits(hidden_states(tokens, microbatch), microbatch);
  }

  // Returns the logits of what `hidden_states` has returned, or of some of its samples.
  at::Tensor logits(const at::Tensor& hidden, const ops::Microbatch& microbatch) const {
    return nn::detail::from_pipeline(
        scope_, head_ ? head_->logits(hidden, microbatch) : at::Tensor(),
        {hidden.size(0), microbatch.layout.local_tokens(), options_.vocab_size});
  }

  // Returns the sum of the cross-entropies of the local targets, the same on each tensor rank.
  // targets: as `tokens`, with `ops::kIgnoreTarget` where there is none, as in padding.
  at::Tensor loss_sum(const at::Tensor& tokens, const at::Tensor& targets,
                      const ops::Microbatch& microbatch) const {
    return head().loss_sum(hidden_states(tokens, microbatch), targets, microbatch);
  }

  // Runs one of this rank's stages; the last returns the hidden states. Stage 0 takes the tokens,
  // or with vocabulary parallelism the sum of the ranks' `embedding().embed`.
  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) const {
    if (stage > 0 || scope_.stages.vocabulary_parallel) {
      return forward_embedded(stage, x, microbatch);
    }
    check(x, microbatch);
    return forward_embedded(stage, embedding().embed(x, microbatch), microbatch);
  }

  // Runs a stage likewise, where stage 0 takes embeddings: [batch, residual tokens, hidden].
  at::Tensor forward_embedded(int stage, const at::Tensor& x,
                              const ops::Microbatch& microbatch) const {
    return transformer_->forward(
        stage, stage == 0 && positions_ ? positions_->forward(x, microbatch) : x, microbatch);
  }

  const nn::Vocabulary& embedding() const {
    require(embedding_ != nullptr, "Gpt: only the first stage's rank has the embedding");
    return *embedding_;
  }

  // Returns the table that turns the last stage's hidden states into logits.
  const nn::Vocabulary& head() const {
    require(head_ != nullptr, "Gpt: only the last stage's rank has the head");
    return *head_;
  }

 private:
  void check(const at::Tensor& tokens, const ops::Microbatch& microbatch) const {
    const auto& layout = microbatch.layout;
    require(layout.causal() && layout.mesh().has_shape_of(scope_.mesh),
            "Gpt: the layout must be causal and of the model's mesh; take it from Gpt::layout");
    require(tokens.dim() == 2 && tokens.size(1) == layout.local_tokens(), "Gpt: expected [batch, ",
            layout.local_tokens(), "] tokens, as layout.shard gives them; got ", tokens.sizes());
  }

  GptOptions options_;
  nn::Scope scope_;
  std::shared_ptr<nn::Vocabulary> embedding_, head_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> transformer_;
};

}  // namespace vitpar::models
