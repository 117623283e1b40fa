// Launches the kernels of rows.h on a GPU. The tests also compile this file as plain C++, to
// emulate it, so it launches by a call and not by <<<>>>.

#include <cuda_runtime.h>

#include <algorithm>

#define VITPAR_TARGET cuda
#include "adamw.h"
#include "combine.h"
#include "held_row.cuh"

namespace vitpar::ops::kernels::cuda {

extern __shared__ __align__(16) float shared[];

namespace {

constexpr int kMostThreads = 512;
// A row that several blocks can share gets small ones, which fill a multiprocessor more evenly.
constexpr int kMostThreadsOfTile = 128;
constexpr int64_t kMostSharedSums = 11 * 1024;  // under the 48 KiB that need no opt-in

// Returns this block's rows. The host computes `rows_each`, because a 64-bit division would cost a
// thread more than its work on a row.
VITPAR_KERNEL Span own_rows(const Launch& launch, int64_t rows_each) {
  const int64_t begin = blockIdx.x * rows_each;
  return {std::min(begin, launch.rows), std::min(begin + rows_each, launch.rows)};
}

VITPAR_KERNEL float* own_sums(const Launch& launch) {
  return launch.sum_count > 0 ? launch.sums + blockIdx.x * launch.sum_count : nullptr;
}

// Runs any job. A thread adds only to the sums of its own columns.
template <typename T, typename Work>
__global__ void __launch_bounds__(kMostThreads)
    run_in_memory(const Work job, const Launch launch, int64_t rows_each) {
  float* own = own_sums(launch);
  float* sums = own != nullptr && launch.sum_count <= kMostSharedSums ? shared : own;
  for (int64_t i = threadIdx.x; i < launch.sum_count; i += blockDim.x) {
    sums[i] = 0;
  }
  wait_for_row();
  run_rows<T>(job, own_rows(launch, rows_each), sums);
  wait_for_row();
  for (int64_t i = threadIdx.x; sums != own && i < launch.sum_count; i += blockDim.x) {
    own[i] = sums[i];
  }
}

// Runs a job whose rows a `HeldRow` can hold. Each activation function has a kernel of its own, so
// that none needs as many registers as SwiGLU.
template <typename T, typename Work, int kFunction = 0>
__global__ void __launch_bounds__(kMostThreads)
    run_in_registers(Work job, const Launch launch, int64_t rows_each) {
  if constexpr (Activation<Work>) {
    job.function = static_cast<Function>(kFunction);
  }
  run_rows<T, HeldRow<T>>(job, own_rows(launch, rows_each), own_sums(launch));
}

bool are_aligned(std::initializer_list<const void*> operands, int64_t width) {
  return width % kLanes == 0 && std::ranges::all_of(operands, [](const void* data) {
           return reinterpret_cast<uintptr_t>(data) % 16 == 0;
         });
}

// Whether a `HeldRow` can hold the job's rows. A norm reduces over its row, which one block must
// hold.
bool fits_registers(const AddNorm& j) {
  return j.width <= kMostThreads * kLanes &&
         are_aligned({j.stream, j.branch, j.bias, j.weight, j.shift, j.sum, j.normed}, j.width);
}
bool fits_registers(const AddNormBackward& j) {
  return j.width <= kMostThreads * kLanes &&
         are_aligned({j.sum_grad, j.normed_grad, j.sum, j.weight, j.stream_grad, j.branch_grad},
                     j.width);
}
bool fits_registers(const Activate& j) { return are_aligned({j.x, j.bias, j.y}, j.width); }
bool fits_registers(const ActivateBackward& j) {
  return are_aligned({j.x, j.bias, j.y_grad, j.x_grad}, j.width);
}
bool fits_registers(const Join& j) {
  return are_aligned({j.parts[0], j.joined}, j.widths[0]) &&
         are_aligned({j.parts[1]}, j.widths[1]) && are_aligned({j.parts[2]}, j.widths[2]);
}

// A kernel, and the threads that it gives a row.
template <typename Work>
struct Plan {
  void (*kernel)(Work, Launch, int64_t) = nullptr;
  int64_t tiles = 1;  // the blocks that share a row
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  int64_t rows_each = 1;  // of a block, if there are no sums
};

template <typename T, typename Work>
auto kernel_in_registers(const Work& job) {
  if constexpr (Activation<Work>) {
    return [&]<int... kEach>(std::integer_sequence<int, kEach...>) {
      return std::array{run_in_registers<T, Work, kEach>...}[static_cast<size_t>(job.function)];
    }(std::make_integer_sequence<int, kFunctionCount>());
  } else {
    return run_in_registers<T, Work>;
  }
}

template <typename T, typename Work>
Plan<Work> plan_in(const Work& job, const Launch& launch) {
  const int64_t warps = std::max<int64_t>(ceil_div(launch.width, 32 * kLanes), 1);
  if constexpr (requires { fits_registers(job); }) {
    if (fits_registers(job)) {
      const bool shares_rows = Activation<Work> || std::is_same_v<Work, Join>;
      const int64_t tiles = shares_rows ? ceil_div(warps, kMostThreadsOfTile / 32) : 1;
      return {.kernel = kernel_in_registers<T>(job),
              .tiles = tiles,
              .threads = 32 * ceil_div(warps, tiles),
              .rows_each = 4};
    }
  }
  return {.kernel = run_in_memory<T, Work>,
          .threads = std::min<int64_t>(32 * warps, kMostThreads),
          .shared_bytes = launch.sum_count <= kMostSharedSums ? launch.sum_count * 4 : 0};
}

template <typename Work>
Plan<Work> plan_of(const Work& job, const Launch& launch) {
  if (launch.type == Type::fp32) {
    return plan_in<float>(job, launch);
  }
  return launch.type == Type::bf16 ? plan_in<__nv_bfloat16>(job, launch)
                                   : plan_in<__half>(job, launch);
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

// Returns how many of the plan's blocks the current GPU runs at once. If CUDA cannot tell, the
// launch will fail with the cause.
template <typename Work>
int64_t resident_blocks(const Plan<Work>& plan) {
  int device = 0, multiprocessors = 0, on_each = 0;
  message_of(cudaGetDevice(&device));
  message_of(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  message_of(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      &on_each, plan.kernel, static_cast<int>(plan.threads), plan.shared_bytes));
  return int64_t{multiprocessors} * on_each;
}

}  // namespace

// Each part writes its own sums, which costs as much as a few rows. So a job with sums gets no more
// parts than run at once, and each part gets many rows.
int64_t parts(const Job& job, const Launch& launch) {
  constexpr int64_t kLeastRowsForSums = 16, kMostParts = 1 << 20;
  return std::visit(
      [&](const auto& work) {
        const auto plan = plan_of(work, launch);
        return launch.sum_count > 0
                   ? std::min(std::max<int64_t>(resident_blocks(plan) / plan.tiles, 1),
                              ceil_div(launch.rows, kLeastRowsForSums))
                   : std::min(ceil_div(launch.rows, plan.rows_each), kMostParts);
      },
      job);
}

const char* run(const Job& job, const Launch& launch, void* stream) {
  return std::visit(
      [stream, launch = launch](auto work) mutable {
        const auto plan = plan_of(work, launch);
        int64_t rows_each = ceil_div(launch.rows, launch.parts);
        void* arguments[] = {&work, &launch, &rows_each};
        return message_of(cudaLaunchKernel(plan.kernel, dim3(launch.parts, plan.tiles),
                                           dim3(plan.threads), arguments, plan.shared_bytes,
                                           static_cast<cudaStream_t>(stream)));
      },
      job);
}

bool loads() {
  cudaFuncAttributes attributes{};
  return message_of(cudaFuncGetAttributes(&attributes, run_in_memory<float, Rotate>)) == nullptr;
}

}  // namespace vitpar::ops::kernels::cuda
