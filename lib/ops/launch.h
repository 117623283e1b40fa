#pragma once

// From tensors to the kernels.

#include "kernels/cpu_jobs.h"
#include "vitpar/dist/tensor.h"
#include "vitpar/ops/fused.h"

namespace vitpar::ops::kernels {

// Whether there are kernels for the first, and the others, if defined, are of its type.
bool take(const at::Tensor& first, std::initializer_list<at::Tensor> others = {});

// Runs the job on the device and in the type of `like`. Returns its fp32 sums over rows.
at::Tensor launch(const Job& job, const at::Tensor& like, int64_t rows, int64_t width,
                  int64_t sum_count = 0);
// These two are for the CPU only.
void attend(const Attention& job);
void multiply(const Product& job);

Type type_of(const at::Tensor& x);
Mask mask_of(const Random& random, double probability, int64_t first_sample);

inline void* data_of(const at::Tensor& x) { return x.defined() ? x.data_ptr() : nullptr; }
inline at::Tensor dense(const at::Tensor& x) { return x.defined() ? x.contiguous() : x; }
inline Strided strided(const at::Tensor& x) {
  return {x.data_ptr(), x.stride(0), x.stride(1), x.stride(2)};
}

}  // namespace vitpar::ops::kernels
