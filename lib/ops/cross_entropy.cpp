#include "vitpar/ops/cross_entropy.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

#include "vitpar/dist/differentiable.h"

namespace vitpar::ops {
namespace {

// Calls `visit(rows, scratch)` for a few rows at a time, with a widened copy of them. On the CPU
// that copy stays in the cache.
template <typename Visit>
void for_each_chunk(const at::Tensor& scores, const Visit& visit) {
  if (scores.numel() == 0) {
    return;
  }
  const int64_t budget = scores.is_cpu() ? 1 << 18 : 1 << 25;
  const int64_t total = scores.size(0);
  const int64_t step = std::max<int64_t>(budget / scores.size(1), 1);
  const auto scratch = at::empty({std::min(step, total), scores.size(1)},
                                 scores.options().dtype(accumulation_type(scores.scalar_type())));
  for (int64_t first = 0; first < total; first += step) {
    const Span rows{first, std::min(first + step, total)};
    visit(rows, scratch.narrow(0, 0, rows.size()).copy_(narrow(scores, 0, rows)));
  }
}

// The smoothed target, as far as this rank holds it. All tensors are [rows, 1].
struct Target {
  at::Tensor column;  // of the label, or 0 if it is elsewhere
  at::Tensor peak;    // what the label has beyond `floor`, or 0 if it is elsewhere
  double floor = 0;   // what every class has
};

struct SoftmaxStatistics {
  at::Tensor largest;   // score
  at::Tensor total;     // of exp(score - largest)
  at::Tensor expected;  // score under the target
};

SoftmaxStatistics own_statistics(const at::Tensor& scores, const Target& target) {
  SoftmaxStatistics own{at::full_like(target.peak, -std::numeric_limits<double>::infinity()),
                        at::zeros_like(target.peak), at::zeros_like(target.peak)};
  for_each_chunk(scores, [&](Span rows, const at::Tensor& chunk) {
    const auto expected = narrow(own.expected, 0, rows);
    expected.addcmul_(chunk.gather(1, narrow(target.column, 0, rows)),
                      narrow(target.peak, 0, rows));
    if (target.floor > 0) {
      expected.add_(chunk.sum(1, /*keepdim=*/true), target.floor);
    }
    const auto largest = narrow(own.largest, 0, rows).copy_(chunk.amax(1, /*keepdim=*/true));
    narrow(own.total, 0, rows).copy_(chunk.sub_(largest).exp_().sum(1, /*keepdim=*/true));
  });
  return own;
}

// One collective, after which every rank does the same arithmetic.
SoftmaxStatistics combine(const SoftmaxStatistics& own, const dist::Group& group) {
  const auto all = at::empty({group.size(), 3, own.total.size(0), 1}, own.total.options());
  group.all_gather(all, at::stack({own.largest, own.total, own.expected})).wait();
  const auto parts = all.unbind(1);
  const auto largest = parts[0].amax(0);
  return {largest, (parts[0] - largest).exp_().mul_(parts[1]).sum(0), parts[2].sum(0)};
}

}  // namespace

at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options) {
  require(logits.dim() > 0 && logits.sizes().slice(0, logits.dim() - 1) == targets.sizes() &&
              targets.scalar_type() == at::kLong,
          "cross_entropy_sum: logits of shape ", logits.sizes(),
          " need an int64 target for each row; got ", targets.dtype(), targets.sizes());
  const int64_t columns = logits.size(-1);
  const auto classes = options.classes.value_or(VocabularyShard{columns});
  const int64_t held = classes.held.size();
  require(classes.size > 0 && held <= columns &&
              (held == classes.size || options.group.size() > 1) &&
              (options.classes || options.group.size() == 1),
          "cross_entropy_sum: ", options.group.size(), " ranks of ", columns,
          " columns cannot hold ", classes.size, " classes with ", classes.held, " on this one");
  const double smoothing = options.label_smoothing;
  require(smoothing >= 0 && smoothing <= 1, "cross_entropy_sum: the label smoothing ", smoothing,
          " is not from 0 to 1");
  const double floor = smoothing / static_cast<double>(classes.size);

  const auto backward = [=, overwrite = options.overwrite_logits,
                         shape = logits.sizes().vec()](const dist::BackwardCall& in) {
    const auto scores = in.saved[0].narrow(1, 0, held);
    const auto buffer = overwrite ? in.saved[0].detach() : at::empty_like(in.saved[0]);
    const auto weights = in.saved[1] * in.grads[0];
    const Target target{in.saved[2], in.saved[3] * -weights, floor};
    const auto& largest = in.saved[4];
    const auto scales = weights / in.saved[5];
    for_each_chunk(scores, [&](Span rows, const at::Tensor& chunk) {
      chunk.sub_(narrow(largest, 0, rows)).exp_().mul_(narrow(scales, 0, rows));
      chunk.scatter_add_(1, narrow(target.column, 0, rows), narrow(target.peak, 0, rows));
      if (target.floor > 0) {
        chunk.sub_(narrow(weights, 0, rows), target.floor);
      }
      narrow(buffer, 0, rows).narrow(1, 0, held).copy_(chunk);
    });
    buffer.narrow(1, held, columns - held).zero_();
    return Tensors{buffer.view(shape)};
  };

  return dist::differentiable({logits}, [&]() -> dist::Taped {
    const auto buffer = logits.detach().contiguous().view({targets.numel(), columns});
    const auto ignored = targets.reshape({-1, 1}).eq(kIgnoreTarget);
    const auto labels = targets.reshape({-1, 1}).masked_fill(ignored, 0);
    classes.check(labels);
    const auto [foreign, column] = classes.locate(labels);
    const auto peak = foreign.logical_not().to(accumulation_type(logits.scalar_type()));
    const Target target{column, peak.mul_(1 - smoothing), floor};

    const auto all = combine(own_statistics(buffer.narrow(1, 0, held), target), options.group);
    const auto losses = (all.largest - all.expected).add_(all.total.log());
    return {{losses.masked_fill_(ignored, 0).sum()},
            {buffer, ignored.logical_not(), target.column, target.peak, all.largest, all.total},
            backward};
  })[0];
}

}  // namespace vitpar::ops
