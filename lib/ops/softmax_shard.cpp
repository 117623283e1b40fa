#include "vitpar/ops/softmax_shard.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

namespace vitpar::ops {
namespace {

// Calls `change(rows, chunk)` for a few rows at a time, in fp32 or better, and keeps what it
// leaves. On the CPU a chunk stays in the cache.
template <typename Change>
void change_in_chunks(const at::Tensor& scores, const Change& change) {
  if (scores.numel() == 0) {
    return;
  }
  const int64_t budget = scores.is_cpu() ? 1 << 18 : 1 << 25;
  const int64_t total = scores.size(0);
  const int64_t step = std::max<int64_t>(budget / scores.size(1), 1);
  for (int64_t first = 0; first < total; first += step) {
    const Span rows{first, std::min(first + step, total)};
    const auto part = narrow(scores, 0, rows);
    const auto chunk = widen(part);
    change(rows, chunk);
    part.copy_(chunk);
  }
}

}  // namespace

SoftmaxShard::SoftmaxShard(const at::Tensor& scores, const at::Tensor& targets,
                           const VocabularyShard& classes, double label_smoothing)
    : floor_(label_smoothing / static_cast<double>(classes.size)) {
  require(label_smoothing >= 0 && label_smoothing <= 1, "the label smoothing ", label_smoothing,
          " is not from 0 to 1");
  const int64_t held = classes.held.size();
  require(classes.size > 0 && classes.held.begin >= 0 && classes.held.end <= classes.size &&
              held >= 0 && held <= scores.size(1),
          scores.size(1), " columns cannot hold the classes ", classes.held, " of ", classes.size);
  valid_ = targets.unsqueeze(1).ne(kIgnoreTarget);
  const auto labels = targets.unsqueeze(1) * valid_;
  classes.check(labels);
  const auto [foreign, column] = classes.locate(labels);
  const auto own = foreign.logical_not().to(accumulation_type(scores.scalar_type()));
  column_ = column;
  peak_ = own * (1 - label_smoothing);
  label_exp_ = at::zeros_like(own);
  statistics_ = at::zeros({4, own.size(0), 1}, own.options());
  statistics_[3].copy_(own);
  // Finite, so that shards with no class merge without a NaN.
  const double lowest = scores.scalar_type() == at::kDouble ? std::numeric_limits<double>::lowest()
                                                            : std::numeric_limits<float>::lowest();
  statistics_[0].fill_(lowest);

  change_in_chunks(scores.narrow(1, 0, held), [&](Span rows, const at::Tensor& chunk) {
    const auto of = [&](const at::Tensor& tensor) { return narrow(tensor, 0, rows); };
    const auto expected = of(statistics_[2]);
    expected.addcmul_(chunk.gather(1, of(column_)).masked_fill_(of(foreign), 0), of(peak_));
    if (floor_ > 0) {
      expected.add_(chunk.sum(1, /*keepdim=*/true), floor_);
    }
    const auto largest = of(statistics_[0]).clamp_min_(chunk.amax(1, /*keepdim=*/true));
    of(statistics_[1]).copy_(chunk.sub_(largest).exp_().sum(1, /*keepdim=*/true));
    const auto at_label = chunk.gather(1, of(column_));
    chunk.scatter_(1, of(column_), at_label - of(label_exp_).addcmul_(at_label, of(own)));
  });
  scores.narrow(1, held, scores.size(1) - held).zero_();
  own_largest_ = statistics_[0].clone();
}

// Every rank does the same arithmetic on the same numbers.
dist::Work SoftmaxShard::merge(const dist::Group& group) const {
  if (group.size() == 1) {
    return {};
  }
  const auto all = at::empty({group.size(), 4, valid_.size(0), 1}, statistics_.options());
  return dist::Work(
      [work = group.all_gather(all, statistics_), all, merged = statistics_]() mutable {
        work.wait();
        const auto parts = all.unbind(1);
        const auto largest = merged[0].copy_(parts[0].amax(0));
        merged[1].copy_((parts[0] - largest).exp_().mul_(parts[1]).sum(0));
        merged[2].copy_(parts[2].sum(0));
        merged[3].copy_(parts[3].sum(0));
      });
}

at::Tensor SoftmaxShard::loss_sum() const {
  // Throws on the CPU, and stops the device on a GPU, without waiting for it.
  at::_assert_async(statistics_[3].eq(1).all(),
                    "the ranks of a head must hold each class once between them; check each rank's "
                    "VocabularyShard and the group");
  const auto losses = (statistics_[0] - statistics_[2]).add_(statistics_[1].log());
  return losses.masked_fill_(valid_.logical_not(), 0).sum();
}

SoftmaxShard::Gradient SoftmaxShard::gradient(const at::Tensor& factor) const {
  const auto weight = valid_ * factor.to(statistics_.scalar_type());
  const auto share = (own_largest_ - statistics_[0]).exp_().div_(statistics_[1]);
  return {.scale = share * weight,
          .label = (share * label_exp_).sub_(peak_).mul_(weight),
          .floor = floor_ > 0 ? weight * floor_ : at::Tensor()};
}

}  // namespace vitpar::ops
