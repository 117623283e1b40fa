#include "vitpar/ops/cross_entropy.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "vitpar/core/error.h"
#include "vitpar/dist/differentiable.h"

namespace vitpar::ops {
namespace {

// Calls `visit(rows, scratch)` for a few rows at a time, with a widened copy of them. On the CPU
// that copy stays in the cache.
template <typename Visit>
void for_each_chunk(const at::Tensor& logits, const Visit& visit) {
  const int64_t budget = logits.is_cpu() ? 1 << 18 : 1 << 25;
  const int64_t total = logits.size(0);
  const int64_t step = std::max<int64_t>(budget / std::max<int64_t>(logits.size(1), 1), 1);
  const auto scratch = at::empty({std::min(step, total), logits.size(1)},
                                 logits.options().dtype(accumulation_type(logits.scalar_type())));
  for (int64_t first = 0; first < total; first += step) {
    const Span rows{first, std::min(first + step, total)};
    visit(rows, scratch.narrow(0, 0, rows.size()).copy_(narrow(logits, 0, rows)));
  }
}

}  // namespace

at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options) {
  require(logits.dim() > 0 && logits.sizes().slice(0, logits.dim() - 1) == targets.sizes() &&
              targets.scalar_type() == at::kLong,
          "cross_entropy_sum: logits of shape ", logits.sizes(),
          " need an int64 target for each row; got ", targets.dtype(), targets.sizes());
  const int64_t columns = logits.size(-1);
  const int64_t classes = options.classes.value_or(columns);
  require(classes > 0 && classes <= columns, "cross_entropy_sum: ", columns,
          " columns cannot hold ", classes, " classes");

  const auto backward = [=, shape = logits.sizes().vec()](const dist::BackwardCall& in) {
    const auto buffer = in.saved[0].detach();
    const auto scores = buffer.narrow(1, 0, classes);
    const auto& labels = in.saved[1];
    const auto weights = in.saved[2] * in.grads[0];
    const auto& largest = in.saved[3];
    const auto scales = weights / in.saved[4];
    const auto label_terms = -weights;
    for_each_chunk(scores, [&](Span rows, const at::Tensor& chunk) {
      chunk.sub_(narrow(largest, 0, rows)).exp_().mul_(narrow(scales, 0, rows));
      chunk.scatter_add_(1, narrow(labels, 0, rows), narrow(label_terms, 0, rows));
      narrow(scores, 0, rows).copy_(chunk);
    });
    buffer.narrow(1, classes, columns - classes).zero_();
    return Tensors{buffer.view(shape)};
  };

  return dist::differentiable({logits}, [&]() -> dist::Taped {
    const auto buffer = logits.detach().contiguous().view({-1, columns});
    const auto scores = buffer.narrow(1, 0, classes);
    const auto ignored = targets.reshape({-1, 1}).eq(kIgnoreTarget);
    const auto labels = targets.reshape({-1, 1}).masked_fill(ignored, 0);
    const auto label_scores = widen(scores.gather(1, labels));

    const auto largest = at::empty_like(label_scores);
    const auto total = at::empty_like(label_scores);
    for_each_chunk(scores, [&](Span rows, const at::Tensor& chunk) {
      const auto peak = narrow(largest, 0, rows).copy_(chunk.amax(1, /*keepdim=*/true));
      narrow(total, 0, rows).copy_(chunk.sub_(peak).exp_().sum(1, /*keepdim=*/true));
    });
    const auto loss = (largest - label_scores).add_(total.log()).masked_fill_(ignored, 0).sum();
    return {{loss}, {buffer, labels, ignored.logical_not(), largest, total}, backward};
  })[0];
}

}  // namespace vitpar::ops
