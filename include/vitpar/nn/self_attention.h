#pragma once

#include <memory>
#include <string>
#include <vector>

#include "vitpar/attention/attend.h"
#include "vitpar/nn/linear.h"
#include "vitpar/nn/transformer_options.h"
#include "vitpar/ops/positions.h"

namespace vitpar::nn {

class SelfAttention : public torch::nn::Module {
 public:
  SelfAttention(const Scope& scope, const TransformerOptions& options)
      : head_dim_(options.checked().head_dim()),
        dropout_(options.attention_dropout),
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
    output_ = scope.add<Linear>(*this, "output", hidden, hidden,
                                options.output_linear(options.attention_bias));
  }

  // x: [batch, residual tokens, hidden]
  at::Tensor forward(const ops::LinearInput& x, const ops::Microbatch& microbatch,
                     const ops::Rotary& rotary = {}) const {
    return forward_biased(x, microbatch, rotary).sum();
  }

  ops::Biased forward_biased(const ops::LinearInput& x, const ops::Microbatch& microbatch,
                             const ops::Rotary& rotary = {}) const {
    auto qkv = qkv_->forward_apart(x, microbatch);
    for (auto& part : qkv) {
      part = part.unflatten(-1, {-1, head_dim_});
    }
    const auto context = attention::attend(
        rotary(qkv[0]).transpose(1, 2), rotary(qkv[1]).transpose(1, 2), qkv[2].transpose(1, 2),
        microbatch, {.dropout = is_training() ? dropout_ : 0, .site = site_});
    return output_->forward_biased(context.transpose(1, 2).flatten(2), microbatch);
  }

 private:
  int64_t head_dim_;
  double dropout_;
  std::string site_;
  std::shared_ptr<Linear> qkv_, output_;
};

}  // namespace vitpar::nn
