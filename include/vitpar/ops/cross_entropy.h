#pragma once

#include <cstdint>
#include <optional>

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// A target that counts neither in the sum nor in the count.
inline constexpr int64_t kIgnoreTarget = -100;

struct CrossEntropyOptions {
  // Columns from here on are padding, and never reach the softmax. Default: there is none.
  std::optional<int64_t> classes;
};

// logits: [..., columns], targets: int64 [...]. Returns the sum of the losses, in fp32 or better.
//
// Backward overwrites `logits` with their gradient, so there is never a second tensor of their
// size. Read them before backward, and feed them to nothing else that is differentiated.
at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options = {});

}  // namespace vitpar::ops
