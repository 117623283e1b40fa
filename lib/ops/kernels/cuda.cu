#include <algorithm>

#define VITPAR_TARGET cuda
#include "adamw.h"

namespace vitpar::ops::kernels::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int64_t kMostSharedSums = 11 * 1024;  // under the 48 KiB that need no asking

// A thread adds only to the sums of its own columns.
template <typename T, typename Work>
__global__ void __launch_bounds__(kMostThreads) run_part(const Work job, const Launch launch) {
  extern __shared__ __align__(16) float shared[];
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
void start(const Job& job, const Launch& launch, cudaStream_t stream) {
  const int64_t threads =
      std::clamp<int64_t>(round_up(ceil_div(launch.width, kLanes), 32), 32, kMostThreads);
  const size_t shared = launch.sum_count <= kMostSharedSums ? launch.sum_count * sizeof(float) : 0;
  std::visit(
      [&](const auto& work) {
        run_part<T><<<launch.parts, threads, shared, stream>>>(work, launch);
      },
      job);
}

}  // namespace

const char* run(const Job& job, const Launch& launch, void* stream) {
  const auto typed = launch.type == Type::bf16 ? start<__nv_bfloat16> : start<__half>;
  (launch.type == Type::fp32 ? start<float> : typed)(job, launch,
                                                     static_cast<cudaStream_t>(stream));
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace vitpar::ops::kernels::cuda
