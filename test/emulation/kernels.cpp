// The CUDA kernels' own source, over the stand-ins in cuda/.
#include "kernels/cuda.cu"

namespace vitpar::ops::kernels::cuda {

using test::emulation::kGuardBytes;
using test::emulation::kSharedBytes;

__shared__ __align__(16) float shared[(kSharedBytes + kGuardBytes) / sizeof(float)];

}  // namespace vitpar::ops::kernels::cuda

void* emulated_shared_memory() { return vitpar::ops::kernels::cuda::shared; }
