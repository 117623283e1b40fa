#pragma once

// Small tensor helpers that the whole library uses.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "vitpar/core/span.h"

namespace vitpar {

using Tensors = std::vector<at::Tensor>;

// Returns the type in which sums of `type` are kept: fp32, or fp64 for fp64.
inline at::ScalarType accumulation_type(at::ScalarType type) {
  return type == at::kDouble ? at::kDouble : at::kFloat;
}

// Converts the tensor to its accumulation type. A tensor of that type is returned without a copy.
inline at::Tensor widen(const at::Tensor& tensor) {
  return tensor.to(accumulation_type(tensor.scalar_type()));
}

// Returns a view of the indices `span` along `dim`.
inline at::Tensor narrow(const at::Tensor& tensor, int64_t dim, Span span) {
  return span.size() == tensor.size(dim) ? tensor : tensor.narrow(dim, span.begin, span.size());
}

// Copies a host tensor to `device` without waiting for the work that is queued there.
inline at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  if (device.is_cpu() || !tensor.is_cpu()) {
    return tensor.to(device);
  }
  return tensor.contiguous().pin_memory().to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

}  // namespace vitpar
