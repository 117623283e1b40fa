// Launches the kernels of rows.h on a GPU. The tests also compile this file as plain C++, to
// emulate it, so it launches by a call and not by <<<>>>.

#include <cuda_runtime.h>

#include <algorithm>

#define VITPAR_TARGET cuda
#include "adamw.h"

namespace vitpar::ops::kernels::cuda {

extern __shared__ __align__(16) float shared[];

namespace {

constexpr int kMostThreads = 512;
constexpr int64_t kMostSharedSums = 11 * 1024;  // under the 48 KiB that need no opt-in

// A thread adds only to the sums of its own columns.
template <typename T, typename Work>
__global__ void __launch_bounds__(kMostThreads) run_part(const Work job, const Launch launch) {
  float* own = launch.sum_count > 0 ? launch.sums + blockIdx.x * launch.sum_count : nullptr;
  float* sums = own != nullptr && launch.sum_count <= kMostSharedSums ? shared : own;
  for (int64_t i = threadIdx.x; i < launch.sum_count; i += blockDim.x) {
    sums[i] = 0;
  }
  wait_for_row();
  run_rows<T>(job, split(launch.rows, launch.parts, blockIdx.x), sums);
  wait_for_row();
  for (int64_t i = threadIdx.x; sums != own && i < launch.sum_count; i += blockDim.x) {
    own[i] = sums[i];
  }
}

template <typename T>
cudaError_t start(const Job& job, Launch launch, cudaStream_t stream) {
  const dim3 blocks(launch.parts);
  const dim3 threads(
      std::clamp<int64_t>(round_up(ceil_div(launch.width, kLanes), 32), 32, kMostThreads));
  const size_t bytes = launch.sum_count <= kMostSharedSums ? launch.sum_count * sizeof(float) : 0;
  return std::visit(
      [&](auto work) {
        void* arguments[] = {&work, &launch};
        return cudaLaunchKernel(run_part<T, decltype(work)>, blocks, threads, arguments, bytes,
                                stream);
      },
      job);
}

// CUDA also keeps a failure as its last error, which LibTorch would take for its own, so this
// clears it.
const char* message_of(cudaError_t status) {
  if (status == cudaSuccess) {
    return nullptr;
  }
  cudaGetLastError();
  return cudaGetErrorString(status);
}

}  // namespace

const char* run(const Job& job, const Launch& launch, void* stream) {
  const auto narrow = launch.type == Type::bf16 ? start<__nv_bfloat16> : start<__half>;
  const auto typed = launch.type == Type::fp32 ? start<float> : narrow;
  return message_of(typed(job, launch, static_cast<cudaStream_t>(stream)));
}

bool loads() {
  cudaFuncAttributes attributes{};
  return message_of(cudaFuncGetAttributes(&attributes, run_part<float, Rotate>)) == nullptr;
}

}  // namespace vitpar::ops::kernels::cuda
