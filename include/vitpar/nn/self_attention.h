#pragma once

// The attention half of a transformer block.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/attention/attend.h"
#include "vitpar/attention/cache.h"
#include "vitpar/nn/dropout.h"
#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"

namespace vitpar::nn {

// dropout(output(softmax(Q Kᵀ / sqrt(head_dim)) V)), with grouped keys and values, QK-norm, rotary
// positions and a sliding window as options. The tensor ranks cut the heads, and the sequence ranks
// the tokens.
class SelfAttention : public torch::nn::Module {
 public:
  SelfAttention(const Scope& scope, const TransformerOptions& options)
      : head_dim_(options.checked().head_dim()),
        rotates_(options.is_rotated(scope.place.index)),
        window_(options.window_of(scope.place.index)),
        probability_dropout_(options.attention_dropout),
        site_((scope / "probabilities").path) {
    const auto& ranks = scope.mesh.tensor();
    require(options.key_heads() % ranks.size() == 0, ranks.size(), " tensor ranks do not divide ",
            options.heads, " heads in ", options.key_heads(),
            " query groups; use a divisor of the groups. Ulysses and the ring take any head count");
    const int64_t queries = options.heads * head_dim_;
    const int64_t keys = options.key_heads() * head_dim_;
    const std::vector<Linear::Output> outputs{{"query", queries}, {"key", keys}, {"value", keys}};
    qkv_ = scope.add<Linear>(*this, "qkv", options.hidden, outputs,
                             options.input_linear(options.attention_bias || options.qkv_bias));
    if (options.qk_norm) {
      query_norm_ = add_head_norm(scope, "query_norm", options.norm, queries);
      key_norm_ = add_head_norm(scope, "key_norm", options.norm, keys);
    }

    // Backward needs Q, K and V, and Q and K once more if they have been normed or rotated.
    const bool are_changed =
        options.qk_norm || (rotates_ && options.positions == Positions::rotary);
    const int64_t saved = queries + 2 * keys + (are_changed ? queries + keys : 0);
    // Backward joins their three gradients, and each pass rewrites what is normed or rotated.
    const int64_t moved = 2 * (queries + 2 * keys) + (are_changed ? 4 * (queries + keys) : 0);
    const auto width = static_cast<double>(queries);
    (scope / "scores")
        .declare({.attention = width,
                  .window = window_,
                  .saved = {scope.recompute == Recompute::selective ? -width : 0,
                            static_cast<double>(saved)},
                  .moved = {.sharded = static_cast<double>(moved)},
                  .heads = options.heads,
                  .key_heads = options.key_heads(),
                  .has_dropout = probability_dropout_ > 0});

    output_ = scope.add<Linear>(*this, "output", queries, options.hidden,
                                options.output_linear(options.attention_bias));
    dropout_ = register_module("dropout", Dropout::after(scope, options.hidden_dropout));
  }

  // x: [batch, residual tokens, hidden]. Returns a branch of that shape, to add to a `Stream`.
  ops::Branch forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    const Tensors qkv = project(x, microbatch);
    return attend(qkv[0], qkv[1], qkv[2], microbatch);
  }

  // The first half of `forward`. Returns Q, K and V as [batch, local_tokens, this rank's heads,
  // head_dim].
  Tensors project(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    auto qkv = qkv_->forward_apart(x, microbatch);
    for (auto& part : qkv) {
      part = part.unflatten(-1, {-1, head_dim_});
    }
    return qkv;
  }

  // The second half of `forward`, which takes what `project` returns.
  ops::Branch attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const ops::Microbatch& microbatch) const {
    const auto prepared = [&](const at::Tensor& x, const std::shared_ptr<Norm>& norm) {
      const auto normed = norm ? norm->forward(x) : x;
      return (rotates_ ? microbatch.rotary(normed) : normed).transpose(1, 2);
    };
    const attention::Qkv in{prepared(q, query_norm_), prepared(k, key_norm_), v.transpose(1, 2)};
    const attention::AttentionOptions options{
        .dropout = is_training() ? probability_dropout_ : 0, .site = site_, .window = window_};
    const auto context = microbatch.cache
                             ? microbatch.cache->attend(in.q, in.k, in.v, microbatch, options)
                             : attention::attend(in.q, in.k, in.v, microbatch, options);
    return dropout_->branch(
        output_->forward_biased(context.transpose(1, 2).flatten(2), microbatch));
  }

 private:
  // All heads share the norm's weights. Each tensor rank applies them to its own heads, so the
  // ranks' gradients are added.
  std::shared_ptr<Norm> add_head_norm(const Scope& scope, const std::string& name,
                                      const NormOptions& options, int64_t all_heads_width) {
    auto norm =
        scope.with_placement(dist::Placement::partial).add<Norm>(*this, name, head_dim_, options);
    const auto width = static_cast<double>(all_heads_width);
    (scope / name).declare({.saved = {.sharded = width}, .moved = {.sharded = 5 * width}});
    return norm;
  }

  int64_t head_dim_;
  bool rotates_;  // by the microbatch's rotation, if it has one
  std::optional<int64_t> window_;
  double probability_dropout_;
  std::string site_;
  std::shared_ptr<Linear> qkv_, output_;
  std::shared_ptr<Norm> query_norm_, key_norm_;
  std::shared_ptr<Dropout> dropout_;
};

}  // namespace vitpar::nn
