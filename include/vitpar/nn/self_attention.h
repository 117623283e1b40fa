#pragma once

// The attention half of a transformer block.

#include <memory>
#include <string>
#include <vector>

#include "vitpar/attention/attend.h"
#include "vitpar/nn/dropout.h"
#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"

namespace vitpar::nn {

// dropout(output(softmax(Q Kᵀ / sqrt(head_dim)) V)), with grouped keys and values and rotary
// positions as options. The tensor ranks cut the heads, and the sequence ranks the tokens.
class SelfAttention : public torch::nn::Module {
 public:
  SelfAttention(const Scope& scope, const TransformerOptions& options)
      : head_dim_(options.checked().head_dim()),
        probability_dropout_(options.attention_dropout),
        site_((scope / "probabilities").path) {
    const auto& ranks = scope.mesh.tensor();
    require(options.key_heads() % ranks.size() == 0, ranks.size(), " tensor ranks do not divide ",
            options.heads, " heads in ", options.key_heads(),
            " query groups; use a divisor of the groups. Ulysses and the ring take any head count");
    const int64_t hidden = options.hidden;
    const int64_t keys = options.key_heads() * head_dim_;
    const std::vector<Linear::Output> outputs{{"query", hidden}, {"key", keys}, {"value", keys}};
    qkv_ = scope.add<Linear>(*this, "qkv", hidden, outputs,
                             options.input_linear(options.attention_bias));

    // Backward needs Q, K and V, and with rotary positions Q and K once more.
    const int64_t saved =
        hidden + 2 * keys + (options.positions == Positions::rotary ? hidden + keys : 0);
    const auto width = static_cast<double>(hidden);
    (scope / "scores")
        .declare({.attention = width,
                  .saved = {scope.recompute == Recompute::selective ? -width : 0,
                            static_cast<double>(saved)}});

    output_ = scope.add<Linear>(*this, "output", hidden, hidden,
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
    const auto context =
        attention::attend(microbatch.rotary(q).transpose(1, 2),
                          microbatch.rotary(k).transpose(1, 2), v.transpose(1, 2), microbatch,
                          {.dropout = is_training() ? probability_dropout_ : 0, .site = site_});
    return dropout_->branch(
        output_->forward_biased(context.transpose(1, 2).flatten(2), microbatch));
  }

 private:
  int64_t head_dim_;
  double probability_dropout_;
  std::string site_;
  std::shared_ptr<Linear> qkv_, output_;
  std::shared_ptr<Dropout> dropout_;
};

}  // namespace vitpar::nn
