#pragma once

// As much of CUDA as our kernels use, over emulation/grid.h.

#include <cmath>
#include <cstddef>
#include <utility>

#include "emulation/grid.h"

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A block's fibers share the one thread that they run on.
#define __shared__ thread_local

#define threadIdx ::vitpar::test::emulation::thread_index
#define blockIdx ::vitpar::test::emulation::block_index
#define blockDim ::vitpar::test::emulation::block_size
#define gridDim ::vitpar::test::emulation::grid_size

inline void __syncthreads() { vitpar::test::emulation::synchronize_threads(); }
inline float __shfl_xor_sync(unsigned /*all*/, float value, int distance) {
  return vitpar::test::emulation::shuffle_xor(value, distance);
}

// These two are built as a GPU builds them, which costs accuracy and range. The C library has a
// function of the first one's name.
#define __expf(x) exp2f((x) * 1.44269504F)
inline float __fdividef(float a, float b) { return a * (fabsf(b) > 0x1p126F ? 0 : 1 / b); }

struct dim3 {
  dim3(unsigned first, unsigned second = 1) : x(first), y(second) {}
  unsigned x, y;
};
struct cudaFuncAttributes {};
using cudaStream_t = void*;

// An error is its own message.
using cudaError_t = const char*;
inline constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaGetLastError() {
  return std::exchange(vitpar::test::emulation::device.last_error, cudaSuccess);
}

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, Kernel* /*kernel*/) {
  auto& device = vitpar::test::emulation::device;
  return device.has_code ? cudaSuccess : device.last_error = "no kernel image is available";
}

// The GPU is a small one, with 3 multiprocessors of 1,024 threads.
enum cudaDeviceAttr : unsigned char { cudaDevAttrMultiProcessorCount };
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*which*/, int /*device*/) {
  *value = 3;
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel* kernel, int threads,
                                                          size_t /*shared_bytes*/) {
  *blocks = 1024 / threads;
  return cudaFuncGetAttributes(nullptr, kernel);
}

// The array that the kernels declare as `extern __shared__`.
void* emulated_shared_memory();

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads,
                             void** arguments, size_t shared_bytes, cudaStream_t /*stream*/) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters are too large");
  namespace emulation = vitpar::test::emulation;
  if (const cudaError_t refusal = cudaFuncGetAttributes(nullptr, kernel)) {
    return refusal;
  }
  const emulation::Geometry geometry{blocks.x, threads.x, static_cast<int64_t>(shared_bytes),
                                     blocks.y};
  emulation::device.launches.push_back(geometry);
  const auto call = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    kernel(*static_cast<Parameters*>(arguments[kIndex])...);
  };
  return emulation::run_grid(geometry, emulated_shared_memory(),
                             [&] { call(std::index_sequence_for<Parameters...>()); });
}
