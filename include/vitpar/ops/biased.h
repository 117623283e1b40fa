#pragma once

// The value type through which a bias is fused into the next operation.

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// A linear layer's output and its bias, which the next operation adds in the same pass over memory.
struct Biased {
  at::Tensor value;
  at::Tensor bias;  // undefined if there is none left to add

  at::Tensor sum() const { return bias.defined() ? value.add(bias) : value; }
};

}  // namespace vitpar::ops
