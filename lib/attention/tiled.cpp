// The reference attention: plain ATen operations on a tile of queries at a time.

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

#include "tensors.h"
#include "vitpar/attention/kernel.h"
#include "vitpar/ops/dropout.h"

namespace vitpar::attention {
namespace {

struct Tile {
  Span queries;
  Span keys;
  at::Tensor scores;  // [batch x heads, queries, keys], scaled and masked
  at::Tensor keep;    // of the same shape; undefined without dropout
};

// [batch x heads, tokens, head_dim], in fp32 or better.
at::Tensor as_matrices(const at::Tensor& tensor) {
  return widen(tensor).contiguous().flatten(0, 1);
}

at::Tensor tile_mask(const Kernel& kernel, const at::Tensor& q, Span queries, Span keys) {
  const auto indices = q.options().dtype(at::kLong);
  const auto heads = at::arange(q.size(1), indices).add_(kernel.first_head).unsqueeze(1);
  const auto rows = at::arange(queries.begin, queries.end, indices).add_(kernel.first_query);
  const auto starts =
      (heads * kernel.tokens + rows).mul_(kernel.tokens).add_(kernel.first_key + keys.begin);
  return ops::keep_mask({.random = kernel.random,
                         .probability = kernel.dropout,
                         .samples = Span{0, q.size(0)}.shifted(kernel.first_sample),
                         .starts = starts.flatten(),
                         .width = keys.size()})
      .view({-1, queries.size(), keys.size()});
}

// `q` and `k` are the inputs as matrices, with `q` scaled.
template <typename Visit>
void for_each_tile(const Kernel& kernel, const Qkv& inputs, const at::Tensor& q,
                   const at::Tensor& k, const Visit& visit) {
  const int64_t budget = q.is_cpu() ? 1 << 20 : 1 << 26;
  const int64_t step = std::max<int64_t>(budget / (k.size(0) * k.size(1)), 32);
  for (int64_t first = 0; first < q.size(1); first += step) {
    Tile tile{.queries = {first, std::min(first + step, q.size(1))}};
    tile.keys = {kernel.band ? std::max<int64_t>(kernel.band_start(first), 0) : 0,
                 kernel.causal ? tile.queries.end : k.size(1)};
    tile.scores = narrow(q, 1, tile.queries).bmm(narrow(k, 1, tile.keys).mT());
    const int64_t side = tile.queries.size();
    const auto never = [&](int64_t columns) {
      return at::full({side, columns}, -std::numeric_limits<double>::infinity(), q.options());
    };
    if (kernel.causal) {
      narrow(tile.scores, 2, tile.queries.shifted(-tile.keys.begin)).add_(never(side).triu_(1));
    }
    if (kernel.band) {
      const int64_t columns = std::min(side, tile.keys.size());
      tile.scores.narrow(2, 0, columns)
          .add_(never(columns).tril_(kernel.band_start(first) - tile.keys.begin - 1));
    }
    if (kernel.dropout > 0) {
      tile.keep = tile_mask(kernel, inputs.q, tile.queries, tile.keys);
    }
    visit(tile);
  }
}

}  // namespace

KernelResult tiled_forward(const Kernel& kernel, const Qkv& inputs) {
  const auto q = as_matrices(inputs.q) * kernel.scale;
  const Qkv repeated = with_repeated_keys(inputs);
  const auto v = as_matrices(repeated.v);
  const auto output = at::empty_like(q);
  const auto logsumexp = at::empty({q.size(0), q.size(1), 1}, q.options());
  for_each_tile(kernel, inputs, q, as_matrices(repeated.k), [&](const Tile& tile) {
    const auto largest = tile.scores.amax(2, /*keepdim=*/true);
    const auto weights = tile.scores.sub_(largest).exp_();
    const auto total = weights.sum(2, /*keepdim=*/true);
    if (tile.keep.defined()) {
      weights.mul_(tile.keep);
    }
    narrow(output, 1, tile.queries)
        .copy_(weights.bmm(narrow(v, 1, tile.keys)).div_(total * (1 - kernel.dropout)));
    narrow(logsumexp, 1, tile.queries).copy_(total.log_().add_(largest));
  });
  return {output.view(inputs.q.sizes()), logsumexp.view(inputs.q.sizes().slice(0, 3))};
}

Qkv tiled_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                   const at::Tensor& grad) {
  const auto q = as_matrices(inputs.q) * kernel.scale;
  const Qkv repeated = with_repeated_keys(inputs);
  const auto k = as_matrices(repeated.k);
  const auto v = as_matrices(repeated.v);
  const auto logsumexp = as_matrices(result.logsumexp.unsqueeze(-1));
  const auto output_grad = as_matrices(grad);
  const auto mean = (output_grad * as_matrices(result.output)).sum(2, /*keepdim=*/true);
  const auto kept_grad = output_grad / (1 - kernel.dropout);

  const Qkv grads{at::empty_like(q), at::zeros_like(k), at::zeros_like(v)};
  for_each_tile(kernel, inputs, q, k, [&](const Tile& tile) {
    const auto all = tile.scores.sub_(narrow(logsumexp, 1, tile.queries)).exp_();
    const auto kept = tile.keep.defined() ? all * tile.keep : all;
    const auto rows_grad = narrow(kept_grad, 1, tile.queries);
    const auto score_grad = rows_grad.bmm(narrow(v, 1, tile.keys).mT()).mul_(kept);
    score_grad.addcmul_(all, narrow(mean, 1, tile.queries), -1);
    narrow(grads.q, 1, tile.queries).copy_(score_grad.bmm(narrow(k, 1, tile.keys)));
    narrow(grads.k, 1, tile.keys).add_(score_grad.mT().bmm(narrow(q, 1, tile.queries)));
    narrow(grads.v, 1, tile.keys).add_(kept.mT().bmm(rows_grad));
  });
  return with_summed_keys({grads.q.mul_(kernel.scale).view(inputs.q.sizes()),
                           grads.k.view(repeated.k.sizes()), grads.v.view(repeated.v.sizes())},
                          inputs.k.size(1));
}

}  // namespace vitpar::attention
