#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

namespace vitpar::ops {

// Whether the fused operations run as our own kernels: on a CPU with AVX2 or AVX-512, and on CUDA
// if the build has VITPAR_CUDA_KERNELS. Elsewhere, and in fp64, each runs its reference of plain
// ATen operations.
bool has_kernels(c10::Device device, c10::ScalarType type = c10::kFloat);

}  // namespace vitpar::ops
