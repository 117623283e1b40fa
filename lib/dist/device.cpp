// Queries and profiler calls for the device, with fallbacks for builds without CUDA.

#include "vitpar/dist/device.h"

#include <ATen/DeviceAccelerator.h>
#include <fmt/format.h>
#include <unistd.h>

#include "vitpar/core/error.h"

#ifdef VITPAR_WITH_CUDA
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAException.h>
#include <torch/csrc/profiler/stubs/base.h>

// These are in the CUDA runtime, but some distributions package their header separately.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
#endif

namespace vitpar::dist {

std::optional<c10::DeviceType> gpu_type() { return at::accelerator::getAccelerator(); }

int gpu_count() { return at::accelerator::deviceCount(); }

void wait_for_stream(c10::Device device) {
  if (!device.is_cpu()) {
    at::accelerator::getCurrentStream(device.index()).synchronize();
  }
}

DeviceInfo device_info(c10::Device device) {
  if (device.is_cpu()) {
    return {.name = "cpu", .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  }
  DeviceInfo info{.name = c10::DeviceTypeName(device.type(), /*lower_case=*/true)};
#ifdef VITPAR_WITH_CUDA
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device.index()));
  info = {properties.name, "", static_cast<int64_t>(properties.totalGlobalMem)};
  for (const unsigned char byte : properties.uuid.bytes) {
    info.id += fmt::format("{}.", int{byte});
  }
#endif
  // The first entry that occurs in the device's name applies.
  for (const auto& [part, teraflops] : {std::pair{"MIG", 0},
                                        {"H100 PCIe", 756},
                                        {"H100 NVL", 835},
                                        {"H200 NVL", 835},
                                        {"H100", 989},
                                        {"H200", 989},
                                        {"A100-", 312},
                                        {"A100 ", 312},
                                        {"V100-SXM", 125}}) {
    if (info.name.find(part) != std::string::npos) {
      info.peak_flops = teraflops * 1e12;
      break;
    }
  }
  return info;
}

#ifdef VITPAR_WITH_CUDA

int cuda_generation(c10::Device device) {
  int major = 0;
  if (device.is_cuda()) {
    C10_CUDA_CHECK(
        cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index()));
  }
  return major;
}

std::shared_ptr<void> pin_host_memory(c10::Device device, void* start, size_t bytes) {
  if (!device.is_cuda()) {
    return nullptr;
  }
  // Otherwise the runtime would make a context on the first GPU.
  const c10::DeviceGuard guard(device);
  if (cudaHostRegister(start, bytes, cudaHostRegisterDefault) != cudaSuccess) {
    cudaGetLastError();  // clears the error
    return nullptr;
  }
  return {start, [device](void* pinned) {
            const c10::DeviceGuard same(device);
            C10_CUDA_CHECK_WARN(cudaHostUnregister(pinned));
          }};
}

void set_profiler_range(c10::Device device, bool on) {
  if (device.is_cuda()) {
    C10_CUDA_CHECK(on ? cudaProfilerStart() : cudaProfilerStop());
  }
}

void push_range(c10::Device device, const char* name) {
  if (device.is_cuda()) {
    torch::profiler::impl::cudaStubs()->rangePush(name);
  }
}

void pop_range(c10::Device device) {
  if (device.is_cuda()) {
    torch::profiler::impl::cudaStubs()->rangePop();
  }
}

#else

int cuda_generation(c10::Device /*device*/) { return 0; }

std::shared_ptr<void> pin_host_memory(c10::Device /*device*/, void* /*start*/, size_t /*bytes*/) {
  return nullptr;
}

void set_profiler_range(c10::Device /*device*/, bool /*on*/) {}
void push_range(c10::Device /*device*/, const char* /*name*/) {}
void pop_range(c10::Device /*device*/) {}

#endif

}  // namespace vitpar::dist
