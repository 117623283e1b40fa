#pragma once

// The MLP's activation functions, fused with the bias of the linear layer before them.

#include <cstdint>

#include "vitpar/ops/biased.h"

namespace vitpar::ops {

enum class Activation : uint8_t { gelu, gelu_tanh, relu, squared_relu, swiglu };

// Returns the activation function of x + bias, for use between two linear layers. For SwiGLU, the
// last dimension holds the gates and then the values that they multiply. The MLP's inside is the
// widest part of a block, and a new tensor there would be its peak memory. So this may overwrite
// `x`, and its backward may overwrite the incoming gradient.
at::Tensor activate(Activation kind, const Biased& x);

}  // namespace vitpar::ops
