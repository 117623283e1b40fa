#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <vector>

#include "vitpar/nn/position_embedding.h"
#include "vitpar/nn/transformer.h"
#include "vitpar/ops/cross_entropy.h"

namespace vitpar::models {

enum class Pooling : uint8_t { class_token, mean };

struct VitOptions {
  nn::TransformerOptions transformer;
  int64_t patches = 0;         // of one image or volume
  int64_t patch_elements = 0;  // pixels x channels of one patch
  int64_t classes = 0;
  Pooling pooling = Pooling::class_token;
  bool tanh_head = false;      // a hidden layer with tanh before the linear head
  double label_smoothing = 0;  // in training mode

  int64_t class_tokens() const { return pooling == Pooling::class_token ? 1 : 0; }
  int64_t tokens() const { return class_tokens() + patches; }
};

// A vision transformer that classifies images or volumes, given as patches (see `patchify`). A
// pipeline rank builds only its own stages.
class Vit : public torch::nn::Module {
 public:
  explicit Vit(const VitOptions& options, const nn::Scope& scope = {}, const nn::Stages& cut = {})
      : options_(options), scope_(scope), layout_(scope.mesh, {.tokens = options.tokens()}) {
    require(options.patches > 0 && options.patch_elements > 0 && options.classes > 0,
            "Vit: needs positive sizes; got ", options.patches, " patches of ",
            options.patch_elements, " elements and ", options.classes, " classes");
    const auto& shape = options.transformer.checked();
    const int64_t hidden = shape.hidden;
    require(!cut.vocabulary_parallel, "Vit: there is no vocabulary to spread over the pipeline");
    const auto stages = cut.checked(shape.layers, scope.mesh);
    if (stages.is_on(0, scope.mesh)) {
      if (options.pooling == Pooling::class_token) {
        class_token_ =
            register_parameter("class_token", scope.parameter({{"class_token", {hidden}}}));
      }
      patches_ = scope.add<nn::Linear>(*this, "patches", options.patch_elements, hidden,
                                       nn::LinearOptions{.init_std = shape.init_std});
      patch_weights_ = scope.shard(patches_->parameters());
      positions_ = scope.add<nn::PositionEmbedding>(*this, "positions", options.tokens(), shape);
    }
    transformer_ = scope.add<nn::Transformer>(*this, "transformer", shape, stages);
    if (stages.is_on(stages.last(), scope.mesh)) {
      const nn::LinearOptions pooled{.init_std = shape.init_std, .replicated_input = true};
      const auto end = scope.in_stage(stages.last());
      Tensors weights;
      if (options.tanh_head) {
        head_hidden_ = end.add<nn::Linear>(*this, "head_hidden", hidden, hidden, pooled);
        weights = head_hidden_->parameters();
      }
      head_ = end.add<nn::Linear>(*this, "head", hidden, options.classes, pooled);
      std::ranges::copy(head_->parameters(), std::back_inserter(weights));
      head_weights_ = scope.shard(weights);
    }
  }

  // The layout for its microbatches. The class token, if there is one, is at position 0.
  const dist::SequenceLayout& layout() const { return layout_; }

  // The patches that this rank embeds.
  std::vector<Span> local_patches() const {
    std::vector<Span> spans;
    for (const Span span : layout_.residual().spans) {
      spans.push_back(intersect(span.shifted(-options_.class_tokens()), {0, options_.patches}));
    }
    return spans;
  }

  // Those of `patches`, which is [batch, all the patches, patch_elements].
  at::Tensor shard(const at::Tensor& patches) const {
    require(patches.dim() == 3 && patches.size(1) == options_.patches,
            "Vit::shard: expected [batch, ", options_.patches, ", patch_elements]; got ",
            patches.sizes());
    return dist::Shard{local_patches()}.of(patches);
  }

  // patches: [batch, local patches, patch_elements]. Returns the logits [batch, classes], the same
  // on every rank that shares the samples. The microbatch's `lengths`, if any, count the class
  // token. In a pipeline this is for inference, and every rank calls it.
  at::Tensor forward(const at::Tensor& patches, const ops::Microbatch& microbatch) const {
    const int64_t batch = patches.size(0);
    auto x = nn::from_pipeline(scope_, patches_ ? embed(patches, microbatch) : at::Tensor(),
                               {batch, layout_.residual().size(), options_.transformer.hidden});
    x = transformer_->forward(x, microbatch);
    return nn::from_pipeline(scope_, head_ ? classify(x, microbatch) : at::Tensor(),
                             {batch, options_.classes});
  }

  // One of this rank's stages. The first takes the patches, and the last returns the logits.
  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) const {
    const auto y =
        transformer_->forward(stage, stage == 0 && patches_ ? embed(x, microbatch) : x, microbatch);
    return stage == transformer_->stages().last() ? classify(y, microbatch) : y;
  }

  // The labels [batch] whose losses this rank counts. The sequence ranks' gradients add up, so of
  // those that share a sample only the first does.
  at::Tensor own_labels(const at::Tensor& labels) const {
    return layout_.mesh().sequence().rank() == 0 ? labels
                                                 : at::full_like(labels, ops::kIgnoreTarget);
  }

  // This rank's share of the sum of the cross-entropies. labels: int64 [batch].
  at::Tensor loss_of_logits(const at::Tensor& logits, const at::Tensor& labels) const {
    return ops::cross_entropy_sum(
        logits, own_labels(labels),
        {.label_smoothing = is_training() ? options_.label_smoothing : 0});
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
    auto x = dist::Gathered(patch_weights_)
                 .again_in_backward(patches_->forward(patches.to(patches_->dtype()), microbatch));
    if (class_token_.defined()) {
      // The ranks that do not hold it take none of it, and so all have the same backward.
      const int64_t held = layout.residual().size() - own_patches;
      x = at::cat({class_token_.expand({x.size(0), held, -1}), x}, 1);
    }
    return positions_->forward(x, microbatch);
  }

  at::Tensor classify(const at::Tensor& hidden, const ops::Microbatch& microbatch) const {
    const auto x = pool(hidden, microbatch);
    const dist::Gathered weights(head_weights_);
    return weights.again_in_backward(
        head_->forward(head_hidden_ ? head_hidden_->forward(x, microbatch).tanh() : x, microbatch));
  }

  // [batch, hidden]: the class token, or the mean of the valid tokens, wherever they are.
  at::Tensor pool(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    const auto& shard = layout_.residual();
    const auto wide = accumulation_type(x.scalar_type());
    at::Tensor own;
    if (options_.pooling == Pooling::class_token) {
      own = x.narrow(1, 0, shard.spans.front().begin == 0 ? 1 : 0).sum(1, false, wide);
    } else {
      const auto lengths = microbatch.valid_lengths(x.size(0)).unsqueeze(1);
      const auto padding = shard.positions.ge(lengths).unsqueeze(2);
      own = x.masked_fill(padding, 0).sum(1, false, wide) / lengths.clamp_min(1);
    }
    const auto& mesh = layout_.mesh();
    own = dist::sum(own, mesh.residual(), dist::Loss::same);
    return dist::sum(own, mesh.sequence(), dist::Loss::shares).to(x.scalar_type());
  }

  VitOptions options_;
  nn::Scope scope_;
  dist::SequenceLayout layout_;
  at::Tensor class_token_;
  std::shared_ptr<nn::Linear> patches_, head_hidden_, head_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> transformer_;
  std::shared_ptr<dist::ShardedWeights> patch_weights_, head_weights_;
};

}  // namespace vitpar::models
