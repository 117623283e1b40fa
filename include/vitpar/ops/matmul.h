#pragma once

// Matmuls and accumulations that choose the fastest path. Autograd records none of them.

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Returns left x right for two matrices, plus `bias` in each row if it is defined.
at::Tensor matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias = {});

// Computes sum += term, where `sum` may be of a wider type.
void accumulate(const at::Tensor& sum, const at::Tensor& term);

// Computes sum += left x right for two matrices, where `sum` may be of a wider type.
void accumulate_matmul(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right);

}  // namespace vitpar::ops
