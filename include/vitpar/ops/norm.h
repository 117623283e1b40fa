#pragma once

// LayerNorm and RMSNorm, alone or fused with the bias, dropout and residual addition before them.

#include <string_view>

#include "vitpar/ops/biased.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::ops {

// Applies LayerNorm over the last dimension, with statistics and weight gradients in fp32 or
// better. weight: [width], bias: [width] or undefined.
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double epsilon);
// Applies RMSNorm over the last dimension, in the same precision as `layer_norm`.
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

// The parameters of the norm in `add_and_norm`. Without a weight there is no norm.
struct NormCall {
  at::Tensor weight, bias;
  bool centred = true;  // false: RMSNorm
  double epsilon = 1e-5;
};

// What a layer adds to the residual stream, and its dropout, as in `ops::dropout`.
struct Branch {
  Biased output;
  double dropout = 0;
  std::string_view site;
};

// The residual stream after `add_and_norm`, and its norm.
struct Residual {
  at::Tensor stream, normed;
};

// Returns stream + dropout(output + bias) and the norm of that sum, in one pass over memory in
// forward and one in backward. Either the branch or the norm may be empty. Continue with the
// returned stream: its gradient is then added to the norm's within the same pass. All tensors are
// [batch, residual tokens, width].
Residual add_and_norm(const at::Tensor& stream, const Branch& branch, const NormCall& norm,
                      const Microbatch& microbatch);

}  // namespace vitpar::ops
