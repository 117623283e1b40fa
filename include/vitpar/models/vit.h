#pragma once

// The vision transformer.

#include <memory>
#include <vector>

#include "vitpar/core/patch_grid.h"
#include "vitpar/nn/pooling.h"
#include "vitpar/nn/position_embedding.h"
#include "vitpar/nn/sharded.h"
#include "vitpar/nn/transformer.h"
#include "vitpar/ops/cross_entropy.h"

namespace vitpar::models {

using nn::Pooling;

struct VitOptions {
  nn::TransformerOptions transformer;
  int64_t patches = 0;         // of one image or volume
  int64_t patch_elements = 0;  // pixels x channels of one patch
  int64_t classes = 0;         // 0 for a model with no head, which only gives hidden states
  Pooling pooling = Pooling::class_token;
  bool tanh_head = false;      // a hidden layer with tanh before the linear head
  double label_smoothing = 0;  // in training mode
  // The patches along each axis, for sincos and rotary positions. Default: they lie in a row. With
  // fewer `patches` than this, the microbatch's `positions` say which ones the model is given.
  std::vector<int64_t> grid;
  int64_t patch_outputs = 0;  // of a dense head, which reads each patch, in place of `classes`

  int64_t class_tokens() const { return pooling == Pooling::mean ? 0 : 1; }
  ops::TokenGrid token_grid() const {
    return {grid.empty() ? std::vector{patches} : grid, class_tokens()};
  }
  int64_t tokens() const { return class_tokens() + patches; }

  // Returns the patches at these positions of the sequence, where the class token comes first.
  std::vector<Span> patches_at(std::vector<Span> positions) const {
    for (Span& span : positions) {
      span = intersect(span.shifted(-class_tokens()), {0, patches});
    }
    return positions;
  }
};

// hidden: [batch, residual tokens, width], of which `patches` are the last ones. Returns those.
inline at::Tensor without_class_token(const at::Tensor& hidden, const std::vector<Span>& patches) {
  return narrow(hidden, 1, {hidden.size(1) - total_size(patches), hidden.size(1)});
}

// A vision transformer for images or volumes, given as patches (see `patchify`). Its head gives a
// vector for each sample, or one for each patch. A pipeline rank builds only its own stages.
class Vit : public torch::nn::Module {
 public:
  explicit Vit(const VitOptions& options, const nn::Scope& scope = {})
      : options_(options), scope_(scope), layout_(scope.mesh, {.tokens = options.tokens()}) {
    require(options.patches > 0 && options.patch_elements > 0 && options.classes >= 0,
            "Vit: needs positive sizes; got ", options.patches, " patches of ",
            options.patch_elements, " elements and ", options.classes, " classes");
    require(!scope.stages.vocabulary_parallel,
            "Vit: there is no vocabulary to spread over the pipeline");
    require(options.classes == 0 || options.patch_outputs == 0,
            "Vit: has one head, so give either `classes` or `patch_outputs`");
    auto shape = options.transformer.checked();
    if (!options.grid.empty() || shape.positions == nn::Positions::sincos) {
      shape.grid = options.token_grid();
    }
    const int64_t positions = options.class_tokens() + product(options.token_grid().sides);
    require(positions >= options.tokens(), "Vit: the grid ", at::IntArrayRef(options.grid),
            " does not hold ", options.patches, " patches");
    const int64_t hidden = shape.hidden;
    const nn::LinearOptions linear{.init_std = shape.init_std};

    const auto start = scope.first_stage();
    if (options.class_tokens() > 0) {
      class_token_ = start.add_parameter(*this, "class_token", {hidden});
    }
    patches_ =
        start.with_tokens(options.patches)
            .add<nn::Sharded<nn::Linear>>(*this, "patches", options.patch_elements, hidden, linear);
    if (scope.inventory) {
      (start / "patches").entry().input_needs_gradient = false;
    }
    positions_ = start.add<nn::PositionEmbedding>(*this, "positions", positions, shape);
    transformer_ = scope.add<nn::Transformer>(*this, "transformer", shape);

    if (const auto end = scope.last_stage().with_tokens(1); end.is_here() && options.classes > 0) {
      const int64_t pooled = options.pooling == Pooling::class_and_mean ? 2 * hidden : hidden;
      Tensors weights;
      if (options.tanh_head) {
        head_hidden_ = end.add<nn::Linear>(*this, "head_hidden", pooled, pooled, linear);
        weights = head_hidden_->parameters();
      }
      head_ = end.add<nn::Linear>(*this, "head", pooled, options.classes, linear);
      std::ranges::copy(head_->parameters(), std::back_inserter(weights));
      head_weights_ = scope.shard(weights);
    }
    if (options.patch_outputs > 0) {
      dense_head_ = scope.last_stage()
                        .with_tokens(options.patches)
                        .add<nn::Sharded<nn::Linear>>(*this, "dense_head", hidden,
                                                      options.patch_outputs, linear);
    }
  }

  Vit(const VitOptions& options, const nn::Scope& scope, const nn::Stages& stages)
      : Vit(options, scope.with_stages(stages)) {}

  // Returns the layout for the model's microbatches. The class token, if any, is at position 0.
  const dist::SequenceLayout& layout() const { return layout_; }

  const nn::Transformer& transformer() const { return *transformer_; }

  // Returns the numbers of the patches that this rank embeds.
  std::vector<Span> local_patches() const { return options_.patches_at(layout_.residual().spans); }

  // patches: [batch, all the patches, patch_elements]. Returns those that this rank embeds.
  at::Tensor shard(const at::Tensor& patches) const {
    require(patches.dim() == 3 && patches.size(1) == options_.patches,
            "Vit::shard: expected [batch, ", options_.patches, ", patch_elements]; got ",
            patches.sizes());
    return dist::Shard{local_patches()}.of(patches);
  }

  // patches: [batch, local patches, patch_elements]. Returns the final norm's output, [batch,
  // residual tokens, hidden]. The microbatch's `lengths`, if any, count the class token. In a
  // pipeline this and `forward` are for inference, and every rank calls them.
  at::Tensor hidden_states(const at::Tensor& patches, const ops::Microbatch& microbatch) const {
    const auto x = nn::detail::from_pipeline(
        scope_, patches_ ? embed(patches, microbatch) : at::Tensor(),
        {patches.size(0), layout_.residual().size(), options_.transformer.hidden});
    return transformer_->forward(x, microbatch);
  }

  // Returns the logits [batch, classes], the same on every rank that shares the samples. All those
  // ranks may compute the same loss from them: its gradient counts once. To report that loss, pass
  // `layout().share_of(loss)` to the optimizer.
  //
  // A dense head returns [batch, local patches, patch_outputs] instead, for each rank to score.
  at::Tensor forward(const at::Tensor& patches, const ops::Microbatch& microbatch) const {
    const auto hidden = hidden_states(patches, microbatch);
    return nn::detail::from_pipeline(
        scope_, scope_.last_stage().is_here() ? head(hidden, microbatch) : at::Tensor(),
        options_.patch_outputs > 0
            ? std::vector{patches.size(0), total_size(local_patches()), options_.patch_outputs}
            : std::vector{patches.size(0), options_.classes});
  }

  // Runs one of this rank's stages. The first takes the patches. The last returns the head's
  // output, or the hidden states if the model has no head.
  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) const {
    const auto y =
        transformer_->forward(stage, stage == 0 && patches_ ? embed(x, microbatch) : x, microbatch);
    return stage == scope_.stages.last() && (head_ || dense_head_) ? head(y, microbatch) : y;
  }

  // Returns this rank's share of the sum of the cross-entropies. labels: int64 [batch].
  at::Tensor loss_of_logits(const at::Tensor& logits, const at::Tensor& labels) const {
    return layout_.share_of(ops::cross_entropy_sum(
        logits, labels, {.label_smoothing = is_training() ? options_.label_smoothing : 0}));
  }

  at::Tensor loss_sum(const at::Tensor& patches, const at::Tensor& labels,
                      const ops::Microbatch& microbatch) const {
    return loss_of_logits(forward(patches, microbatch), labels);
  }

 private:
  at::Tensor embed(const at::Tensor& patches, const ops::Microbatch& microbatch) const {
    const auto& layout = microbatch.layout;
    require(!layout.causal() && layout.tokens() == layout_.tokens() &&
                layout.mesh().has_shape_of(layout_.mesh()),
            "Vit: the microbatch's layout is not the model's; take it from Vit::layout");
    const int64_t own_patches = total_size(local_patches());
    require(patches.dim() == 3 && patches.size(1) == own_patches, "Vit: expected [batch, ",
            own_patches, ", patch_elements], as Vit::shard gives them; got ", patches.sizes());
    auto x = patches_->forward(patches.to(patches_->dtype()), microbatch);
    if (class_token_.defined()) {
      // A rank that does not hold the class token takes none of it, so all have the same backward.
      const int64_t held = layout.residual().size() - own_patches;
      x = at::cat({class_token_.expand({x.size(0), held, -1}), x}, 1);
    }
    return positions_->forward(x, microbatch);
  }

  at::Tensor head(const at::Tensor& hidden, const ops::Microbatch& microbatch) const {
    if (dense_head_) {
      return dense_head_->forward(without_class_token(hidden, local_patches()), microbatch);
    }
    require(head_ != nullptr, "Vit: a model with 0 classes has no logits; use `hidden_states`");
    const auto x = nn::pool(hidden, options_.pooling, microbatch);
    return layout_.count_once(dist::with_weights(head_weights_, [&] {
      return head_->forward(head_hidden_ ? head_hidden_->forward(x, microbatch).tanh() : x,
                            microbatch);
    }));
  }

  VitOptions options_;
  nn::Scope scope_;
  dist::SequenceLayout layout_;
  at::Tensor class_token_;
  std::shared_ptr<nn::Sharded<nn::Linear>> patches_, dense_head_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> transformer_;
  std::shared_ptr<nn::Linear> head_hidden_, head_;
  std::shared_ptr<dist::ShardedWeights> head_weights_;
};

}  // namespace vitpar::models
