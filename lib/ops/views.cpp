// Splits the last dimension into views, and joins their gradients without a copy where possible.

#include "vitpar/ops/views.h"

#include <ATen/ATen.h>

#include "vitpar/dist/differentiable.h"

namespace vitpar::ops {
namespace {

at::Tensor join(const Tensors& parts) {
  const at::Tensor& first = parts.front();
  auto shape = first.sizes().vec();
  shape.back() = 0;
  bool are_neighbours = true;
  for (const at::Tensor& part : parts) {
    are_neighbours = are_neighbours && part.is_alias_of(first) &&
                     part.strides() == first.strides() && part.stride(-1) == 1 &&
                     part.storage_offset() == first.storage_offset() + shape.back();
    shape.back() += part.size(-1);
  }
  return are_neighbours ? first.as_strided(shape, first.strides()) : at::cat(parts, -1);
}

}  // namespace

Tensors split_columns(const at::Tensor& x, at::IntArrayRef sizes) {
  const auto backward = [](const dist::BackwardCall& in) { return Tensors{join(in.grads)}; };
  return dist::differentiable(
      {x}, [&]() -> dist::Taped { return {x.split_with_sizes(sizes, -1), {}, backward}; });
}

}  // namespace vitpar::ops
