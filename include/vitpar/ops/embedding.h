#pragma once

// Embedding lookup in a table whose rows may be sharded across ranks.

#include <ATen/ops/embedding.h>
#include <ATen/ops/zeros.h>

#include "vitpar/dist/collectives.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/ops/vocabulary_shard.h"

namespace vitpar::ops {

// Looks up `ids` and returns the residual stream's [..., width]. table: [rows, width], with the
// shard's rows and then any padding. ids: int64 of any shape, or [batch, local_tokens] with
// sequence parallelism. Backward adds to the rows that were used and never makes a gradient of the
// table's size.
inline at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids,
                            const VocabularyShard& shard, const dist::TensorLink& link = {}) {
  const bool whole = shard.held.size() == shard.size;
  const auto backward = [=](const dist::BackwardCall& in) {
    const auto grad = link.gather(in.grads[0])();
    const auto add = [&](const at::Tensor& sum) {
      const auto own = whole ? grad : grad.masked_fill(in.saved[0].unsqueeze(-1), 0);
      if (!shard.held.empty()) {
        sum.index_add_(0, in.saved[1].flatten(),
                       own.reshape({-1, sum.size(1)}).to(sum.scalar_type()));
      }
    };
    return Tensors{dist::contribute(table, add, nullptr, dist::Use::lookup)};
  };
  return dist::differentiable({table}, [&]() -> dist::Taped {
    shard.check(ids);
    const auto [foreign, rows] = shard.locate(ids);
    const auto source = shard.held.empty() ? at::zeros({1, table.size(1)}, table.options()) : table;
    const auto found = at::embedding(source, rows);
    if (!whole) {
      found.masked_fill_(foreign.unsqueeze(-1), 0);
    }
    return {{link.reduce(found)()}, {foreign, rows}, backward};
  })[0];
}

}  // namespace vitpar::ops
