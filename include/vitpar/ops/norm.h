#pragma once

#include <string_view>

#include "vitpar/ops/biased.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::ops {

// Both normalise the last dimension, with statistics and weight gradients in fp32 or better.
// weight: [width], bias: [width] or undefined.
at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double epsilon);
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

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

struct Residual {
  at::Tensor stream, normed;
};

// stream + dropout(output + bias), and the norm of that, in one pass each way. Either the branch or
// the norm may be empty. Go on with the stream that this returns: its gradient then joins the
// norm's within the same pass. All are [batch, residual tokens, width].
Residual add_and_norm(const at::Tensor& stream, const Branch& branch, const NormCall& norm,
                      const Microbatch& microbatch);

}  // namespace vitpar::ops
