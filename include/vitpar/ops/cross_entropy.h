#pragma once

#include <optional>

#include "vitpar/ops/softmax_shard.h"

namespace vitpar::ops {

struct CrossEntropyOptions {
  // The classes of the first columns. Any others are padding, and never reach the softmax.
  // Default: every column is a class, and there are no more.
  std::optional<VocabularyShard> classes;
  dist::Group group;  // the ranks that hold the classes between them
  // The share of each target that is spread evenly over all the classes, as in PyTorch.
  double label_smoothing = 0;
};

// logits: [..., columns], targets: int64 [...], the same on every rank of the group. Returns the
// sum of the losses, in fp32 or better, on each of them. Where the logits come from a linear layer,
// `head_loss_sum` needs a third of the memory.
at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options = {});

}  // namespace vitpar::ops
