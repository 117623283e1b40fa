#pragma once

// The softmax statistics from which ranks compute a cross-entropy over sharded classes.

#include <cstdint>

#include "vitpar/dist/group.h"
#include "vitpar/ops/vocabulary_shard.h"

namespace vitpar::ops {

// A target that is left out of both the sum of the losses and their count.
inline constexpr int64_t kIgnoreTarget = -100;

// One rank's shard of a cross-entropy whose classes are sharded. It keeps a few numbers per row, in
// fp32 or better. Autograd records none of it.
class SoftmaxShard {
 public:
  // scores: [rows, columns], with the shard's classes and then any padding. targets: int64 [rows].
  // The scores are overwritten with exp(score - the row's largest), and with zeros in the padding
  // and at the label. `label_smoothing` is the share of each target that is spread over all
  // classes. `z_loss` x (log Z)², where Z is the softmax's denominator, is added to each loss.
  SoftmaxShard(const at::Tensor& scores, const at::Tensor& targets, const VocabularyShard& classes,
               double label_smoothing, double z_loss = 0);

  // Merges in the statistics of the group's other shards, with one collective. Several calls, one
  // after the other, cover the Cartesian product of their groups.
  dist::Work merge(const dist::Group& group) const;

  // The column of each row's label, or 0 if another shard holds the label: [rows, 1].
  const at::Tensor& column() const { return column_; }

  // Returns the sum of the losses. Like `gradient`, it is valid once all shards have been merged.
  at::Tensor loss_sum() const;

  // The gradient of `factor` x the loss with respect to a row's scores is `scale` x the overwritten
  // scores, plus `label` at `column`, minus `floor` at each class. The label is kept separate
  // because its two terms nearly cancel in a good model. All are [rows, 1].
  struct Gradient {
    at::Tensor scale, label;
    at::Tensor floor;  // undefined without smoothing
  };
  Gradient gradient(const at::Tensor& factor) const;

 private:
  at::Tensor log_denominator() const { return statistics_[1].log().add_(statistics_[0]); }

  at::Tensor valid_;  // whether a row has a target
  at::Tensor column_;
  at::Tensor peak_;         // the label's target above the floor, or 0 if another shard holds it
  at::Tensor label_exp_;    // the label's exponential, which is zeroed in the scores
  at::Tensor own_largest_;  // before merging
  // [4, rows, 1]: the largest score, the sum of exp(score - largest), the score under the target,
  // and how many shards hold the label.
  at::Tensor statistics_;
  double floor_, z_loss_;
};

}  // namespace vitpar::ops
