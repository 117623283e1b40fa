#pragma once

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// left x right, for matrices, plus `bias` in each row if that is defined. Autograd sees none of
// these.
at::Tensor product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias = {});

// sum += term, where `sum` may be of a wider type.
void accumulate(const at::Tensor& sum, const at::Tensor& term);

// sum += left x right, for matrices; `sum` may be of a wider type.
void accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right);

}  // namespace vitpar::ops
