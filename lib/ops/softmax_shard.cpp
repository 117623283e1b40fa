// Computes a shard's softmax statistics, merges them across ranks, and derives loss and gradient.

#include "vitpar/ops/softmax_shard.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

#include "kernels/launch.h"

namespace vitpar::ops {
namespace {

// Does what `kernels::Exponentiate` describes, and returns its statistics. labels: int64 [rows, 1].
at::Tensor exponentiate(const at::Tensor& scores, int64_t classes, const at::Tensor& labels) {
  const int64_t total = scores.size(0);
  const auto found =
      at::zeros({total, 5}, scores.options().dtype(accumulation_type(scores.scalar_type())));
  if (kernels::has_kernel(Kernel::softmax, scores) && scores.is_contiguous() &&
      labels.device() == scores.device()) {
    kernels::launch(
        kernels::Exponentiate{classes, scores.size(1), scores.data_ptr(),
                              labels.const_data_ptr<int64_t>(), found.data_ptr<float>()},
        scores, total, scores.size(1));
    return found;
  }
  // Finite, so that shards with no class merge without a NaN.
  found.select(1, 0).fill_(scores.scalar_type() == at::kDouble
                               ? std::numeric_limits<double>::lowest()
                               : std::numeric_limits<float>::lowest());
  // Only a few rows at a time are converted to fp32. On the CPU they stay in the cache.
  const int64_t step = ceil_div(scores.is_cpu() ? 1 << 18 : 1 << 25, std::max<int64_t>(classes, 1));
  for (int64_t first = 0; first < total && classes > 0; first += step) {
    const Span rows{first, std::min(first + step, total)};
    const auto part = narrow(scores, 0, rows).narrow(1, 0, classes);
    const auto chunk = widen(part);
    const auto out = narrow(found, 0, rows).split(1, 1);
    const auto foreign = narrow(labels, 0, rows).lt(0);
    const auto column = narrow(labels, 0, rows).clamp_min(0);
    out[2].copy_(chunk.sum(1, /*keepdim=*/true));
    out[3].copy_(chunk.gather(1, column).masked_fill_(foreign, 0));
    out[0].clamp_min_(chunk.amax(1, /*keepdim=*/true));
    out[1].copy_(chunk.sub_(out[0]).exp_().sum(1, /*keepdim=*/true));
    const auto at_label = chunk.gather(1, column);
    chunk.scatter_(1, column, at_label - out[4].copy_(at_label.masked_fill(foreign, 0)));
    part.copy_(chunk);
  }
  scores.narrow(1, classes, scores.size(1) - classes).zero_();
  return found;
}

}  // namespace

SoftmaxShard::SoftmaxShard(const at::Tensor& scores, const at::Tensor& targets,
                           const VocabularyShard& classes, double label_smoothing, double z_loss)
    : floor_(label_smoothing / static_cast<double>(classes.size)), z_loss_(z_loss) {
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
  const auto found =
      exponentiate(scores, held, column.masked_fill(foreign, -1)).unsqueeze(-1).unbind(1);
  own_largest_ = found[0];
  label_exp_ = found[4];
  const auto expected = found[3] * peak_;
  statistics_ =
      at::stack({found[0], found[1], floor_ > 0 ? expected.add_(found[2], floor_) : expected, own});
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
  // A failure throws on the CPU. On a GPU it is a device-side assert, so the host does not wait.
  at::_assert_async(statistics_[3].eq(1).all(),
                    "the ranks of a head must hold each class once between them; check each rank's "
                    "VocabularyShard and the group");
  const auto losses = (statistics_[0] - statistics_[2]).add_(statistics_[1].log());
  if (z_loss_ != 0) {
    losses.add_(log_denominator().square_(), z_loss_);
  }
  return losses.masked_fill_(valid_.logical_not(), 0).sum();
}

SoftmaxShard::Gradient SoftmaxShard::gradient(const at::Tensor& factor) const {
  const auto weight = valid_ * factor.to(statistics_.scalar_type());
  const auto share = (own_largest_ - statistics_[0]).exp_().div_(statistics_[1]);
  if (z_loss_ != 0) {
    share.mul_(log_denominator().mul_(2 * z_loss_).add_(1));
  }
  return {.scale = share * weight,
          .label = (share * label_exp_).sub_(peak_).mul_(weight),
          .floor = floor_ > 0 ? weight * floor_ : at::Tensor()};
}

}  // namespace vitpar::ops
