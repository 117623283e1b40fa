#pragma once

// Joins the gradients of several layers that share one matmul.

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

struct Joined {
  at::Tensor columns;
  at::Tensor sums;  // fp32 [columns], over all rows; undefined unless our kernel made the copy
};

// Returns the parts side by side in their last dimension. Where they already lie so in memory, as
// the gradients of our CPU attention do, nothing is copied. With `wants_sums`, our kernel adds up
// each column while it copies.
Joined join_columns(const Tensors& parts, bool wants_sums = false);

}  // namespace vitpar::ops
