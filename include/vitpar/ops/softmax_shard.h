#pragma once

#include <cstdint>

#include "vitpar/dist/group.h"
#include "vitpar/ops/vocabulary_shard.h"

namespace vitpar::ops {

// A target that counts neither in the sum nor in the count.
inline constexpr int64_t kIgnoreTarget = -100;

// A cross-entropy, as far as one rank holds its classes. It keeps a few numbers per row, in fp32 or
// better. Autograd sees none of it.
class SoftmaxShard {
 public:
  // scores: [rows, columns], with the shard's classes and then any padding. targets: int64 [rows].
  // The scores are overwritten with exp(score - the row's largest), and with zeros in the padding
  // and at the label. `label_smoothing` is the share of each target that is spread over all
  // classes.
  SoftmaxShard(const at::Tensor& scores, const at::Tensor& targets, const VocabularyShard& classes,
               double label_smoothing);

  // Takes in the statistics of the group's other shards, by one collective. Several calls, one
  // after the other, cover the product of their groups.
  dist::Work merge(const dist::Group& group) const;

  // Of each row's label, or 0 if it is elsewhere: [rows, 1].
  const at::Tensor& column() const { return column_; }

  // These two are right once all shards have been merged.
  at::Tensor loss_sum() const;

  // The gradient of `factor` x the loss, by a row's scores, is `scale` x the overwritten scores,
  // plus `label` at `column`, minus `floor` at each class. The label stands apart because its two
  // terms all but cancel in a good model. All are [rows, 1].
  struct Gradient {
    at::Tensor scale, label;
    at::Tensor floor;  // undefined without smoothing
  };
  Gradient gradient(const at::Tensor& factor) const;

 private:
  at::Tensor valid_;  // whether a row has a target
  at::Tensor column_;
  at::Tensor peak_;         // what the label's target has beyond the floor, or 0 if it is elsewhere
  at::Tensor label_exp_;    // what the overwritten scores lack
  at::Tensor own_largest_;  // before merging
  // [4, rows, 1]: the largest score, the sum of exp(score - largest), the score under the target,
  // and how many shards hold the label.
  at::Tensor statistics_;
  double floor_;
};

}  // namespace vitpar::ops
