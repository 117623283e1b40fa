#pragma once

// All that depends on the maker of a GPU, apart from kernels and NCCL. What a LibTorch for ROCm or
// XPU cannot answer is left empty, or does nothing.

#include <c10/core/Device.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace vitpar::dist {

// The kind of GPU that LibTorch was built for, which is `cuda` for ROCm too.
std::optional<c10::DeviceType> gpu_type();
// Those that this process can use.
int gpu_count();

struct DeviceInfo {
  std::string name;
  std::string id;            // the same in every process, whichever GPUs each can see
  int64_t memory_bytes = 0;  // of the CPU: the machine's
  double peak_flops = 0;     // of dense products in 16 bits, by the maker's figures
};

DeviceInfo device_info(c10::Device device);

// Returns when the current stream has done all that it was given.
void wait_for_stream(c10::Device device);

// Pins host memory for as long as the result lives, so that copies between it and `device` are fast
// and do not hold up the host. Where that cannot be done the result is null, and copies still work.
std::shared_ptr<void> pin_host_memory(c10::Device device, void* start, size_t bytes);

// For Nsight Systems: the range that it captures, and NVTX ranges, which nest on each thread.
void set_profiler_range(c10::Device device, bool on);
void push_range(c10::Device device, const char* name);
void pop_range(c10::Device device);

}  // namespace vitpar::dist
