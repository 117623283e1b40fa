#pragma once

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Both normalise the last dimension, with statistics and weight gradients in fp32 or better.
// weight: [width], bias: [width] or undefined.
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double epsilon);
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

}  // namespace vitpar::ops
