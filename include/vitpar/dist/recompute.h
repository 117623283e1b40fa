#pragma once

// Activation checkpointing: a function whose activations are computed again in backward.

#include <functional>

#include "vitpar/dist/tensor.h"

namespace vitpar::dist {

// Returns `function(x)` and keeps only `x`: backward runs the function again, collectives included.
// `parameters` are the other tensors that the function uses and that may need a gradient. Draws
// from LibTorch's default generators, such as those of `torch::nn::Dropout`, are repeated.
at::Tensor recompute(const std::function<at::Tensor(const at::Tensor&)>& function,
                     const at::Tensor& x, const Tensors& parameters);

}  // namespace vitpar::dist
