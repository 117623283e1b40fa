#pragma once

#include <functional>

#include "vitpar/dist/tensor.h"

namespace vitpar::dist {

// Returns `function(x)` and keeps only `x`: backward runs the function again, collectives included.
// `parameters` are the other tensors that it uses and that may need a gradient. It must give the
// same result each time, which vitpar's dropout does and LibTorch's does not.
at::Tensor recompute(const std::function<at::Tensor(const at::Tensor&)>& function,
                     const at::Tensor& x, const Tensors& parameters);

}  // namespace vitpar::dist
