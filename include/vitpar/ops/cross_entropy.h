#pragma once

#include <cstdint>
#include <optional>

#include "vitpar/dist/group.h"
#include "vitpar/ops/vocabulary_shard.h"

namespace vitpar::ops {

// A target that counts neither in the sum nor in the count.
inline constexpr int64_t kIgnoreTarget = -100;

struct CrossEntropyOptions {
  // The classes of the first columns. Any others are padding, and never reach the softmax.
  // Default: every column is a class, and there are no more.
  std::optional<VocabularyShard> classes;
  dist::Group group;  // the ranks that hold the classes between them
  // The share of each target that is spread evenly over all the classes, as in PyTorch.
  double label_smoothing = 0;
  // Lets backward turn `logits` into their gradient in place, so that there is never a second
  // tensor of their size. Nothing else may then need them, in backward or after it.
  bool overwrite_logits = false;
};

// logits: [..., columns], targets: int64 [...], the same on every rank of the group. Returns the
// sum of the losses, in fp32 or better, on each of them.
at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options = {});

}  // namespace vitpar::ops
