#pragma once

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Views of stretches of the last dimension. Where their gradients already lie side by side, as
// those of our attention kernel do, backward copies nothing.
Tensors split_columns(const at::Tensor& x, at::IntArrayRef sizes);

}  // namespace vitpar::ops
