#pragma once

#include <ATen/ops/embedding.h>

#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"

namespace vitpar::ops {

// table: [rows, width], ids: int64 of any shape, below `valid_rows`; the later rows are padding.
// Backward adds to the rows that were used and never makes a gradient of the table's size.
inline at::Tensor embedding(const at::Tensor& table, const at::Tensor& ids, int64_t valid_rows) {
  const auto backward = [table](const dist::BackwardCall& in) {
    return Tensors{dist::contribute(table, [&](const at::Tensor& sum) {
      const auto rows = in.grads[0].reshape({-1, sum.size(1)});
      sum.index_add_(0, in.saved[0].flatten(), rows.to(sum.scalar_type()));
    })};
  };
  return dist::differentiable({table}, [&]() -> dist::Taped {
    return {{at::embedding(table.narrow(0, 0, valid_rows), ids)}, {ids}, backward};
  })[0];
}

}  // namespace vitpar::ops
