// CMake compiles and links this to learn, in a few seconds, whether an nvcc can build cuda.cu.

#include <cuda_runtime.h>

#define VITPAR_TARGET cuda
#include "adamw.h"

namespace vitpar::ops::kernels::cuda {

__global__ void probe(const AddNorm job) {
  run_rows<__nv_bfloat16>(job, split(job.width, gridDim.x, blockIdx.x), nullptr);
}

cudaError_t start_probe(Job job) {
  void* arguments[] = {std::visit([](auto& work) -> void* { return &work; }, job)};
  return cudaLaunchKernel(probe, dim3(1), dim3(32), arguments);
}

}  // namespace vitpar::ops::kernels::cuda
