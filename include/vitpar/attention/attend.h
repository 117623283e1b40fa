#pragma once

// Attention over a sequence whose tokens are spread over ring and Ulysses ranks.

#include <ATen/ops/arange.h>

#include <cmath>
#include <optional>
#include <string_view>

#include "vitpar/attention/ring.h"
#include "vitpar/attention/ulysses.h"
#include "vitpar/ops/dropout.h"

namespace vitpar::attention {

struct AttentionOptions {
  std::optional<double> scale;  // default: 1 / sqrt(head_dim)
  double dropout = 0;
  std::string_view site;  // with dropout, a name that tells it from the model's others
  // The global number of q's first head. Default: the mesh's tensor ranks cut the heads evenly.
  std::optional<int64_t> first_head;
  // The number of heads on all ranks together. Set it whenever you set `first_head`, or a GPU's
  // dropout masks depend on the layout.
  std::optional<int64_t> heads;
  // A sliding window, for a causal layout: the number of keys that a query sees, itself included.
  std::optional<int64_t> window;
};

namespace detail {

// Whether these query heads use each of their key heads equally often, as kernels require.
inline bool are_evenly_grouped(Span heads, int64_t sharing) {
  const int64_t first_boundary = round_up(heads.begin + 1, sharing);
  if (heads.end <= first_boundary) {
    return true;
  }
  // The first and the last key head may serve only some of their query heads here.
  const int64_t of_first = first_boundary - heads.begin;
  return heads.size() == 2 * of_first || (of_first == sharing && heads.end % sharing == 0);
}

}  // namespace detail

// Scaled dot-product attention over the whole sequence, causal if the layout is, with the
// microbatch's padding and documents. The Ulysses ranks trade tokens for heads, the ring passes
// keys around, and a mesh with neither is local attention. Memory is linear in the tokens.
//
// q: [batch, heads, local_tokens, head_dim], tokens as in the layout. k and v are alike, with a
// number of heads that divides q's. Returns q's shape. Every sequence rank calls it.
inline at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const ops::Microbatch& microbatch, const AttentionOptions& options = {}) {
  const auto& layout = microbatch.layout;
  require(q.dim() == 4 && k.dim() == 4 && k.sizes() == v.sizes() && q.numel() > 0 &&
              q.size(0) == k.size(0) && q.size(2) == layout.local_tokens() &&
              k.size(2) == q.size(2) && q.size(3) == k.size(3) && k.size(1) > 0 &&
              q.size(1) % k.size(1) == 0,
          "attend: expected [batch, heads, ", layout.local_tokens(),
          ", head_dim], with key heads that divide the query heads; got q ", q.sizes(), ", k ",
          k.sizes(), " and v ", v.sizes());
  ops::check_probability("attend", options.dropout);
  require(!options.window || (layout.causal() && options.window > 0),
          "attend: a sliding window needs a causal layout and at least one key; got ",
          options.window.value_or(0));

  // Each Ulysses rank takes some query heads, and every key head that they use.
  const auto& group = layout.mesh().ulysses();
  const int64_t sharing = q.size(1) / k.size(1);
  HeadSpans heads;
  HeadSpans key_heads;
  for (int rank = 0; rank < group.size(); ++rank) {
    const Span span = heads.emplace_back(split(q.size(1), group.size(), rank));
    key_heads.push_back({span.begin / sharing, ceil_div(span.end, sharing)});
  }
  const Span own = heads[group.rank()];
  at::Tensor key_head;
  if (!detail::are_evenly_grouped(own, sharing)) {
    key_head = at::arange(own.begin, own.end, q.options().dtype(at::kLong))
                   .floor_divide_(sharing)
                   .sub_(own.begin / sharing);
  }

  const Kernel kernel{
      .scale = options.scale.value_or(1 / std::sqrt(q.size(3))),
      .causal = layout.causal(),
      .band = options.window,
      .recurs = !microbatch.lengths.defined() &&
                !(microbatch.documents.defined() && microbatch.isolate_documents),
      .dropout = options.dropout,
      .deterministic = microbatch.deterministic,
      .random = options.dropout > 0 ? microbatch.random(options.site) : Random(0, ""),
      .heads = options.heads.value_or(
          options.first_head ? 0 : layout.mesh().tensor().size() * q.size(1)),
      .tokens = layout.tokens(),
      .first_sample = microbatch.first_sample.value_or(0),
      .first_head =
          options.first_head.value_or(microbatch.layout.mesh().tensor().rank() * q.size(1)) +
          own.begin};
  Ring ring(microbatch, q.size(0), kernel, key_head);
  const Ulysses ulysses(group, total_size(layout.ring_spans(layout.mesh().ring().rank())));

  const auto dense = [](const at::Tensor& x) { return x.stride(3) == 1 ? x : x.contiguous(); };
  const auto in = ulysses.to_heads({dense(q), dense(k), dense(v)}, {heads, key_heads, key_heads});
  // With more Ulysses ranks than heads, some rings have nothing to do.
  const auto context =
      own.empty() ? in[0].add(in[1]).add(in[2]) : std::move(ring).attend({in[0], in[1], in[2]});
  return ulysses.to_tokens({context}, {heads})[0];
}

// Attention with no dropout, padding or documents.
inline at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const dist::SequenceLayout& layout, std::optional<double> scale = {}) {
  return attend(q, k, v, ops::Microbatch{layout}, {.scale = scale});
}

}  // namespace vitpar::attention
