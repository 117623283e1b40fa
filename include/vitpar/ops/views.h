#pragma once

// A differentiable split whose backward avoids the concatenation where it can.

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Splits the last dimension into views of the given sizes. Where their gradients already lie side
// by side in memory, as those of our attention kernel do, backward copies nothing.
Tensors split_columns(const at::Tensor& x, at::IntArrayRef sizes);

}  // namespace vitpar::ops
