#pragma once

#include <cstdint>

#include "vitpar/ops/biased.h"

namespace vitpar::ops {

enum class Activation : uint8_t { gelu, gelu_tanh, relu, swiglu };

// The function of x + bias, for use between two linear layers. For SwiGLU the last dimension has
// the gates and then the others. The MLP's inside is the widest part of a block, and a new tensor
// there would be the peak of its memory. So this may overwrite `x`, and backward the gradient it is
// given.
at::Tensor activate(Activation kind, const Biased& x);

}  // namespace vitpar::ops
