#pragma once

// Everything that depends on the GPU's vendor, apart from kernels and NCCL. Where a LibTorch for
// ROCm or XPU has no answer, a result is left empty or the call does nothing.

#include <c10/core/Device.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace vitpar::dist {

// Returns the kind of GPU that LibTorch was built for, which is `cuda` for ROCm too.
std::optional<c10::DeviceType> gpu_type();
// Returns the number of GPUs that this process can use.
int gpu_count();

// A device's identity, memory and peak speed.
struct DeviceInfo {
  std::string name;
  std::string id;            // the same in every process, whichever GPUs each can see
  int64_t memory_bytes = 0;  // for the CPU, the machine's memory
  double peak_flops = 0;     // of dense 16-bit matmuls, by the vendor's figures
};

DeviceInfo device_info(c10::Device device);

// Returns the major number of a CUDA GPU's compute capability, such as 9 for an H100, or else 0.
int cuda_generation(c10::Device device);

// Blocks until the device's current stream has finished its work.
void wait_for_stream(c10::Device device);

// Pins host memory for as long as the result lives, so that copies between it and `device` are fast
// and do not hold up the host. Where that cannot be done the result is null, and copies still work.
std::shared_ptr<void> pin_host_memory(c10::Device device, void* start, size_t bytes);

// Starts or stops the range that Nsight Systems captures.
void set_profiler_range(c10::Device device, bool on);
// These open and close an NVTX range. Ranges nest on each thread.
void push_range(c10::Device device, const char* name);
void pop_range(c10::Device device);

}  // namespace vitpar::dist
