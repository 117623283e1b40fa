#include "vitpar/ops/accumulate.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

namespace vitpar::ops {

void accumulate(const at::Tensor& sum, const at::Tensor& term) {
  // On the CPU, ATen would first write a widened copy of `term`.
  const bool widening = sum.is_cpu() && sum.scalar_type() == at::kFloat &&
                        term.scalar_type() == at::kBFloat16 && sum.sizes() == term.sizes() &&
                        sum.is_contiguous() && term.is_contiguous();
  if (!widening) {
    sum.add_(term);
    return;
  }
  auto* out = sum.data_ptr<float>();
  const auto* in = term.const_data_ptr<at::BFloat16>();
  at::parallel_for(0, sum.numel(), at::internal::GRAIN_SIZE, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      out[i] += static_cast<float>(in[i]);
    }
  });
}

void accumulate_product(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right) {
  if (sum.scalar_type() == left.scalar_type()) {
    sum.addmm_(left, right);
  } else if (sum.is_cuda() && sum.scalar_type() == at::kFloat) {
    auto out = sum;
    at::addmm_out(out, sum, left, right, at::kFloat);
  } else {
    // The product is summed in fp32 and rounded once; the CPU has no wider output for it.
    accumulate(sum, at::mm(left, right));
  }
}

}  // namespace vitpar::ops
