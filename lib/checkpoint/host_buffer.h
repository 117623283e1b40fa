#pragma once

// The host memory into which tensors are copied before they are saved.

#include <ATen/ATen.h>

#include <memory>

#include "vitpar/dist/device.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::checkpoint {

// One allocation serves every save of a run. For a GPU, the memory is pinned in place, since
// LibTorch's pinned allocator would round it up to a power of two and never give it back.
class HostBuffer {
 public:
  // Dense copies of the tensors, which the next call overwrites.
  Tensors copy(const Tensors& tensors) {
    at::Device device = at::kCPU;
    int64_t total = 0;
    for (const auto& tensor : tensors) {
      total += room_for(tensor);
      device = tensor.is_cpu() ? device : tensor.device();
    }
    if (!bytes_.defined() || bytes_.numel() < total) {
      pin_.reset();
      bytes_.reset();  // so that the old and new buffers are never held together
      bytes_ = at::empty({total}, at::kByte);
      pin_ = dist::pin_host_memory(device, bytes_.data_ptr(), bytes_.nbytes());
    }
    Tensors copies;
    copies.reserve(tensors.size());
    for (int64_t start = 0; const auto& tensor : tensors) {
      const auto place = bytes_.narrow(0, start, static_cast<int64_t>(tensor.nbytes()));
      copies.push_back(place.view(tensor.scalar_type()).view(tensor.sizes()));
      copies.back().copy_(tensor.detach(), /*non_blocking=*/true);
      start += room_for(tensor);
    }
    dist::wait_for_stream(device);
    return copies;
  }

 private:
  static int64_t room_for(const at::Tensor& tensor) {
    constexpr int64_t kAlignment = 64;
    return round_up(static_cast<int64_t>(tensor.nbytes()), kAlignment);
  }

  at::Tensor bytes_;
  std::shared_ptr<void> pin_;  // declared last, so the memory is unpinned before it is freed
};

}  // namespace vitpar::checkpoint
