#pragma once

// Cross-entropy over logits whose classes may be sharded across ranks.

#include <optional>

#include "vitpar/ops/softmax_shard.h"

namespace vitpar::ops {

// The sharding and the label smoothing of `cross_entropy_sum`.
struct CrossEntropyOptions {
  // The classes in this rank's first columns. Any further columns are padding, and never reach the
  // softmax. Default: the columns are exactly the classes.
  std::optional<VocabularyShard> classes;
  dist::Group group;  // the ranks over which the classes are sharded
  // The share of each target that is spread evenly over all the classes, as in PyTorch.
  double label_smoothing = 0;
};

// Returns the sum of the cross-entropy losses, in fp32 or better, on every rank of the group.
// logits: [..., columns], targets: int64 [...], the same on every rank. Where the logits come from
// a linear layer, `head_loss_sum` needs a third of the memory.
at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options = {});

}  // namespace vitpar::ops
