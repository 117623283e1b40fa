#pragma once

// Matmuls and accumulations that choose the fastest path. Autograd records none of them.

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Returns left x right for two matrices, plus `bias` in each row if it is defined.
at::Tensor matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias = {});
// Writes that result into `out`, which must be contiguous.
void matmul_into(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                 const at::Tensor& bias = {});

// Whether our tiled CPU kernel takes this product. Unlike oneDNN, it needs no set-up for a new
// shape.
bool has_own_matmul(const at::Tensor& left, const at::Tensor& right);

struct BatchedMatmulOptions {
  double alpha = 1;
  at::Tensor start;  // undefined, or of the result's shape
  double beta = 1;
  // The caller knows that each result is symmetric, so a kernel may compute half and mirror it.
  bool is_symmetric = false;
};

// left: [count, rows, depth]; right: [count, depth, columns]. Returns alpha left x right + beta
// start for each pair.
at::Tensor batched_matmul(const at::Tensor& left, const at::Tensor& right,
                          const BatchedMatmulOptions& options = {});

// Computes sum += term, where `sum` may be of a wider type.
void accumulate(const at::Tensor& sum, const at::Tensor& term);

// Computes sum += left x right for two matrices, where `sum` may be of a wider type.
void accumulate_matmul(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right);

}  // namespace vitpar::ops
