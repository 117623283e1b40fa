#pragma once

// A deadline for calls that have none and cannot be interrupted, as NCCL's are while it connects.

#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <type_traits>

#include "awake_time.h"

namespace vitpar::dist {

// Runs `step` on a thread of its own, with the caller's stream on `device`, and returns its result
// or throws its exception. After `timeout` it returns nothing and leaves the thread behind, so
// `step` must own all that it uses.
template <typename Step>
auto run_within(std::chrono::milliseconds timeout, c10::Device device, Step step) {
  using Result = std::invoke_result_t<Step&>;
  std::optional<c10::Stream> stream;
  if (!device.is_cpu()) {
    stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  }
  std::packaged_task<Result()> task([stream, own = std::move(step)]() mutable {
    if (stream) {
      const c10::impl::VirtualGuardImpl gpu(stream->device_type());
      gpu.setDevice(stream->device());
      gpu.exchangeStream(*stream);
    }
    return own();
  });
  auto result = task.get_future();
  std::thread thread(std::move(task));
  for (AwakeTime waited; result.wait_for(AwakeTime::kPeriod) == std::future_status::timeout;) {
    if (waited.read() >= timeout) {
      thread.detach();
      return std::optional<Result>();
    }
  }
  thread.join();
  return std::optional<Result>(result.get());
}

}  // namespace vitpar::dist
