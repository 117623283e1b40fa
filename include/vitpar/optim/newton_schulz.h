#pragma once

// The Newton-Schulz iteration, which moves a matrix's singular values towards 1 with matmuls alone.

#include <cstdint>
#include <string_view>
#include <vector>

#include "vitpar/dist/tensor.h"

namespace vitpar::optim {

// X = a X + b (X Xᵀ) X + c (X Xᵀ)² X, which takes each singular value x to a x + b x³ + c x⁵.
struct NewtonSchulzStep {
  double a = 0, b = 0, c = 0;
};

// Returns `count` steps of one of Megatron-LM's sets of coefficients: simple (PyTorch's), quintic,
// aol, polar_express, cans or deepseekv4. The first three sets start over at their end, and the
// others repeat their last step.
std::vector<NewtonSchulzStep> newton_schulz_steps(std::string_view set, int64_t count);

// matrices: [count, rows, columns]. Divides each by its Frobenius norm, or by 1e-7 if that is
// larger, takes it through the steps in its own type, and returns the results times `factor`.
at::Tensor orthogonalize(const at::Tensor& matrices, const std::vector<NewtonSchulzStep>& steps,
                         double factor = 1);

// Returns the FLOPs of the matmuls that `orthogonalize` makes for one matrix. Most of their
// products are symmetric; this counts those in full, although a kernel may compute only half.
double orthogonalize_flops(int64_t rows, int64_t columns, at::ScalarType type,
                           const std::vector<NewtonSchulzStep>& steps);

}  // namespace vitpar::optim
