#pragma once

// Makes the dropout of LibTorch's fused GPU attention reproducible.

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "vitpar/attention/kernel.h"

namespace vitpar::attention {

// Ranks may be threads that share a GPU, and so its generator.
inline std::mutex& generator_mutex() {
  static std::mutex mutex;
  return mutex;
}

// Calls `run` with the device's default generator, from which the fused GPU kernels draw their
// masks, seeded by the call's global offsets. A recomputation then draws the same masks. The
// generator's state is restored afterwards.
template <typename Run>
auto with_own_seed(const Kernel& kernel, at::Device device, const Run& run) {
  if (kernel.dropout == 0) {
    return run();
  }
  const std::scoped_lock lock(generator_mutex());
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const auto state = generator.get_state();
  const auto restore = c10::make_scope_exit([&] { generator.set_state(state); });
  const int64_t row = kernel.first_head * kernel.tokens + kernel.first_query;
  generator.set_current_seed(
      kernel.random.bits(kernel.first_sample, row * kernel.tokens + kernel.first_key));
  return run();
}

}  // namespace vitpar::attention
