#pragma once

#include <cstdint>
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
  bool tanh_head = false;  // a hidden layer with tanh before the linear head

  int64_t class_tokens() const { return pooling == Pooling::class_token ? 1 : 0; }
  int64_t tokens() const { return class_tokens() + patches; }
};

// A vision transformer that classifies images or volumes, given as patches (see `patchify`).
class Vit : public torch::nn::Module {
 public:
  explicit Vit(const VitOptions& options, const nn::Scope& scope = {})
      : options_(options), layout_(scope.mesh, {.tokens = options.tokens()}) {
    require(options.patches > 0 && options.patch_elements > 0 && options.classes > 0,
            "Vit: needs positive sizes; got ", options.patches, " patches of ",
            options.patch_elements, " elements and ", options.classes, " classes");
    const auto& shape = options.transformer.checked();
    const int64_t hidden = shape.hidden;
    const nn::LinearOptions linear{.init_std = shape.init_std};
    if (options.pooling == Pooling::class_token) {
      class_token_ =
          register_parameter("class_token", scope.parameter({{"class_token", {hidden}}}));
    }
    patches_ = scope.add<nn::Linear>(*this, "patches", options.patch_elements, hidden, linear);
    positions_ = scope.add<nn::PositionEmbedding>(*this, "positions", options.tokens(), shape);
    transformer_ = scope.add<nn::Transformer>(*this, "transformer", shape);
    if (options.tanh_head) {
      head_hidden_ = scope.add<nn::Linear>(*this, "head_hidden", hidden, hidden, linear);
    }
    head_ = scope.add<nn::Linear>(*this, "head", hidden, options.classes, linear);
  }

  // The layout for its microbatches. The class token, if there is one, is at position 0.
  const dist::SequenceLayout& layout() const { return layout_; }

  // The patches that this rank embeds.
  std::vector<Span> local_patches() const {
    std::vector<Span> spans;
    for (const Span span : layout_.spans()) {
      spans.push_back(intersect(span.shifted(-options_.class_tokens()), {0, options_.patches}));
    }
    return spans;
  }

  // patches: [batch, local_patches, patch_elements]. Returns the logits [batch, classes].
  at::Tensor forward(const at::Tensor& patches, const ops::Microbatch& microbatch) const {
    require(!microbatch.layout.causal(), "Vit: the layout must not be causal; use Vit::layout");
    auto x = patches_->forward(patches.to(patches_->dtype()), microbatch);
    if (class_token_.defined()) {
      x = at::cat({class_token_.expand({x.size(0), 1, -1}), x}, 1);
    }
    x = transformer_->forward(positions_->forward(x, microbatch), microbatch);
    x = class_token_.defined() ? x.select(1, 0) : x.mean(1);
    if (head_hidden_) {
      x = head_hidden_->forward(x, microbatch).tanh();
    }
    return head_->forward(x, microbatch);
  }

  // The sum of the cross-entropies. labels: int64 [batch].
  at::Tensor loss_sum(const at::Tensor& patches, const at::Tensor& labels,
                      const ops::Microbatch& microbatch) const {
    return ops::cross_entropy_sum(forward(patches, microbatch), labels);
  }

 private:
  VitOptions options_;
  dist::SequenceLayout layout_;
  at::Tensor class_token_;
  std::shared_ptr<nn::Linear> patches_, head_hidden_, head_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> transformer_;
};

}  // namespace vitpar::models
