#pragma once

#include <cmath>
#include <optional>
#include <string_view>

#include "vitpar/attention/kernel.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/ops/dropout.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::attention {

struct AttentionOptions {
  std::optional<double> scale;  // default: 1 / sqrt(head_dim)
  double dropout = 0;
  std::string_view site = "attention";  // tells this dropout from the model's others
};

// Scaled dot-product attention, causal if the layout is. Its memory is linear in the tokens.
//
// q: [batch, heads, local_tokens, head_dim], tokens as in the layout. k and v are alike, with a
// number of heads that divides q's. Returns q's shape.
inline at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const ops::Microbatch& microbatch, const AttentionOptions& options = {}) {
  const auto& layout = microbatch.layout;
  require(q.dim() == 4 && k.dim() == 4 && k.sizes() == v.sizes() && q.size(0) == k.size(0) &&
              q.size(2) == layout.local_tokens() && k.size(2) == q.size(2) &&
              q.size(3) == k.size(3) && k.size(1) > 0 && q.size(1) % k.size(1) == 0,
          "attend: expected [batch, heads, ", layout.local_tokens(),
          ", head_dim], with key heads that divide the query heads; got q ", q.sizes(), ", k ",
          k.sizes(), " and v ", v.sizes());
  ops::check_probability("attend", options.dropout);
  const Kernel kernel{.scale = options.scale.value_or(1 / std::sqrt(q.size(3))),
                      .causal = layout.causal(),
                      .dropout = options.dropout,
                      .deterministic = microbatch.deterministic,
                      .random = Random(microbatch.seed, options.site),
                      .tokens = layout.tokens(),
                      .first_sample = microbatch.first_sample};
  const int64_t sharing = q.size(1) / k.size(1);
  const auto expand = [sharing](const at::Tensor& x, bool is_query = false) {
    const auto dense = x.stride(3) == 1 ? x : x.contiguous();
    return sharing == 1 || is_query ? dense : dense.repeat_interleave(sharing, 1);
  };
  return dist::differentiable({q, k, v}, [&]() -> dist::Taped {
    const auto result = kernel_forward(kernel, {expand(q, true), expand(k), expand(v)});
    const auto output = result.output.to(q.scalar_type());
    const auto backward = [=, state = result.state](const dist::BackwardCall& in) {
      const auto& saved = in.saved;
      const auto grads =
          kernel_backward(kernel, {expand(saved[0], true), expand(saved[1]), expand(saved[2])},
                          {saved[3], saved[4], state}, in.grads[0]);
      const auto fold = [&](const at::Tensor& grad) {
        return sharing == 1 ? grad : grad.unflatten(1, {-1, sharing}).sum(2);
      };
      return Tensors{grads.q, fold(grads.k), fold(grads.v)};
    };
    return {{output}, {q, k, v, output, result.logsumexp}, backward};
  })[0];
}

// The same without dropout.
inline at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const dist::SequenceLayout& layout, std::optional<double> scale = {}) {
  return attend(q, k, v, ops::Microbatch{layout}, {.scale = scale});
}

}  // namespace vitpar::attention
