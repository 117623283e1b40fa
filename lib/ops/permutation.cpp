// Sorts the choices, and moves rows by our kernels or by ATen operations.

#include "vitpar/ops/permutation.h"

#include <ATen/ATen.h>

#include <numeric>
#include <vector>

#include "kernels/launch.h"
#include "vitpar/core/error.h"
#include "vitpar/dist/differentiable.h"

namespace vitpar::ops {
namespace {

// On a CPU, a counting sort places every choice in one pass, since the groups' sizes are known.
at::Tensor sorted_places(const at::Tensor& choices, const at::Tensor& sizes) {
  auto places = at::empty_like(choices);
  if (!choices.is_cpu()) {
    const auto order = choices.argsort(/*stable=*/true, 0);
    return places.scatter_(0, order, at::arange(choices.numel(), choices.options()));
  }
  const auto* counts = sizes.const_data_ptr<int64_t>();
  std::vector<int64_t> next(sizes.numel());
  std::exclusive_scan(counts, counts + sizes.numel(), next.begin(), int64_t{0});
  const auto* experts = choices.const_data_ptr<int64_t>();
  auto* out = places.data_ptr<int64_t>();
  for (int64_t i = 0, count = choices.numel(); i < count; ++i) {
    out[i] = next[experts[i]]++;
  }
  return places;
}

// Returns [tokens, top_k, width], in fp32 or better.
at::Tensor rows_by_token(const at::Tensor& rows, const at::Tensor& places) {
  return widen(rows.index_select(0, places.flatten())).unflatten(0, places.sizes());
}

at::Tensor add_rows(const at::Tensor& rows, const at::Tensor& places, const at::Tensor& gates,
                    bool by_kernel) {
  if (places.size(1) == 1 && !gates.defined()) {
    return rows.index_select(0, places.flatten());
  }
  if (!by_kernel) {
    const auto own = rows_by_token(rows, places);
    return (gates.defined() ? own * gates.unsqueeze(2) : own).sum(1).to(rows.dtype());
  }
  auto sum = at::empty({places.size(0), rows.size(1)}, rows.options());
  kernels::launch(
      kernels::Combine{rows.size(1), places.size(1), rows.data_ptr(), places.data_ptr<int64_t>(),
                       static_cast<const float*>(kernels::data_of(gates)), sum.data_ptr()},
      sum, sum.size(0), sum.size(1));
  return sum;
}

// Returns the gradients of the rows and of the gates.
Tensors add_rows_backward(const at::Tensor& grad, const at::Tensor& rows, const at::Tensor& places,
                          const at::Tensor& gates, bool by_kernel) {
  auto rows_grad = at::empty_like(rows);
  if (!by_kernel) {
    const auto wide = widen(grad).unsqueeze(1);
    rows_grad.index_copy_(0, places.flatten(),
                          (wide * gates.unsqueeze(2)).flatten(0, 1).to(rows.dtype()));
    return {rows_grad, (wide * rows_by_token(rows, places)).sum(2)};
  }
  const auto gates_grad = at::empty_like(gates);
  kernels::launch(
      kernels::CombineBackward{rows.size(1), places.size(1), rows.data_ptr(), grad.data_ptr(),
                               places.data_ptr<int64_t>(), gates.data_ptr<float>(),
                               rows_grad.data_ptr(), gates_grad.data_ptr<float>()},
      grad, grad.size(0), grad.size(1));
  return {rows_grad, gates_grad};
}

}  // namespace

Permutation::Permutation(const at::Tensor& choices, int64_t experts) {
  require(choices.dim() == 2 && choices.size(1) > 0 && choices.scalar_type() == at::kLong,
          "Permutation: the choices must be int64 [tokens, top_k]; got ", choices.dtype(),
          choices.sizes());
  const auto flat = choices.flatten().contiguous();
  // at::bincount would wait for the device. This call also refuses a choice that is out of range.
  sizes_ = at::zeros({experts}, flat.options()).scatter_add_(0, flat, at::ones_like(flat));
  places_ = sorted_places(flat, sizes_).view_as(choices);
  const auto numbers = at::arange(choices.size(0), flat.options()).unsqueeze(1).expand_as(choices);
  tokens_ = at::empty_like(flat).scatter_(0, places_.flatten(), numbers.flatten());
}

at::Tensor Permutation::spread(const at::Tensor& x) const {
  require(x.dim() == 2 && x.size(0) == places_.size(0), "Permutation::spread: expected [",
          places_.size(0), ", width]; got ", x.sizes());
  const auto backward = [places = places_, by_kernel = kernels::has_kernel(Kernel::permute, x)](
                            const dist::BackwardCall& in) {
    return Tensors{add_rows(in.grads[0].contiguous(), places, {}, by_kernel)};
  };
  return dist::differentiable(
      {x}, [&]() -> dist::Taped { return {{x.index_select(0, tokens_)}, {}, backward}; })[0];
}

at::Tensor Permutation::combine(const at::Tensor& rows, const at::Tensor& gates) const {
  require(rows.dim() == 2 && rows.size(0) == tokens_.size(0), "Permutation::combine: expected [",
          tokens_.size(0), ", width]; got ", rows.sizes());
  const at::ScalarType wide = accumulation_type(rows.scalar_type());
  require(!gates.defined() || (gates.sizes() == places_.sizes() && gates.scalar_type() == wide),
          "Permutation::combine: the gates must be ", wide, places_.sizes());
  const bool by_kernel = kernels::has_kernel(Kernel::permute, rows);
  const auto backward = [*this, by_kernel](const dist::BackwardCall& in) -> Tensors {
    if (in.saved.empty()) {
      return {in.grads[0].index_select(0, tokens_), {}};
    }
    return add_rows_backward(in.grads[0].contiguous(), in.saved[0], places_, in.saved[1],
                             by_kernel);
  };
  return dist::differentiable({rows, gates}, [&]() -> dist::Taped {
    const Tensors dense{rows.contiguous(), kernels::dense(gates)};
    return {{add_rows(dense[0], places_, dense[1], by_kernel)},
            gates.defined() ? dense : Tensors(),
            backward};
  })[0];
}

}  // namespace vitpar::ops
