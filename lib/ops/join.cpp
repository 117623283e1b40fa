// Joins columns as a view, by our kernel or by ATen's concatenation.

#include "vitpar/ops/join.h"

#include <ATen/ATen.h>

#include "kernels/launch.h"

namespace vitpar::ops {

Joined join_columns(const Tensors& parts, bool wants_sums) {
  require(!parts.empty(), "join_columns: needs a part");
  const at::Tensor& first = parts.front();
  if (parts.size() == 1) {
    return {first};
  }
  auto shape = first.sizes().vec();
  shape.back() = 0;
  bool are_neighbours = true;
  for (const at::Tensor& part : parts) {
    require(part.sizes().slice(0, part.dim() - 1) == first.sizes().slice(0, first.dim() - 1),
            "join_columns: the shapes ", first.sizes(), " and ", part.sizes(),
            " may differ only in their last dimension");
    are_neighbours = are_neighbours && part.is_alias_of(first) &&
                     part.strides() == first.strides() && part.stride(-1) == 1 &&
                     part.storage_offset() == first.storage_offset() + shape.back();
    shape.back() += part.size(-1);
  }
  if (are_neighbours) {
    return {first.as_strided(shape, first.strides())};
  }
  kernels::Join job{};
  if (!wants_sums || parts.size() > job.parts.size() ||
      !kernels::has_kernel(Kernel::join, first, {parts[1], parts.back()}) ||
      !std::ranges::all_of(parts, [](const at::Tensor& part) { return part.is_contiguous(); })) {
    return {at::cat(parts, -1)};
  }
  const auto columns = at::empty(shape, first.options());
  job.joined = columns.data_ptr();
  for (size_t i = 0; i < parts.size(); ++i) {
    job.parts[i] = parts[i].data_ptr();
    job.widths[i] = parts[i].size(-1);
  }
  return {columns, kernels::launch(job, columns, columns.numel() / shape.back(),
                                   std::ranges::max(job.widths), shape.back())};
}

}  // namespace vitpar::ops
