#pragma once

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// A linear layer's output, whose bias the next operation adds on its own pass over it.
struct Biased {
  at::Tensor value;
  at::Tensor bias;  // undefined if there is none left to add

  at::Tensor sum() const { return bias.defined() ? value.add(bias) : value; }
};

}  // namespace vitpar::ops
