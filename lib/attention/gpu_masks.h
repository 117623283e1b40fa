#pragma once

// Decides the dropout masks of LibTorch's fused GPU attention, which come from the device's default
// generator.

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "vitpar/attention/kernel.h"

namespace vitpar::attention {

// A state of the Philox generator.
struct MaskSource {
  uint64_t seed = 0, offset = 0;
};

// For a call whose heads cannot be placed in the global batch. Its masks depend on the layout.
inline MaskSource masks_by_call(const Kernel& kernel) {
  const int64_t row = kernel.first_head * kernel.tokens + kernel.first_query;
  return {kernel.random.bits(kernel.first_sample, row * kernel.tokens + kernel.first_key)};
}

// Flash attention advances the generator's offset by this much per head: one per thread of a warp.
inline constexpr int64_t kFlashOffsetsPerHead = 32;

// The kernels number a call's heads by sample and then by head, and move the offset on by
// `offsets_per_head` for each. So this gives each head the mask of its place in the global batch,
// provided that the call leaves out no head between its first and its last.
inline MaskSource masks_by_head(const Kernel& kernel, uint64_t offsets_per_head) {
  if (kernel.heads == 0) {
    return masks_by_call(kernel);
  }
  return {
      kernel.random.bits(kernel.first_query * kernel.tokens + kernel.first_key, offsets_per_head),
      (kernel.first_sample * kernel.heads + kernel.first_head) * offsets_per_head};
}

// Whether one call would leave out heads that `masks_by_head` must count: other ranks' heads, which
// lie between this rank's heads of two samples.
inline bool skips_heads(const Kernel& kernel, const at::Tensor& q) {
  return kernel.dropout > 0 && q.size(0) > 1 && kernel.heads > q.size(1);
}

// Ranks may be threads that share a GPU, and so its generator.
inline std::mutex& generator_mutex() {
  static std::mutex mutex;
  return mutex;
}

// Calls `run` with the generator in the state `source`, and restores the generator afterwards.
template <typename Run>
auto with_masks(const Kernel& kernel, at::Device device, MaskSource source, const Run& run) {
  if (kernel.dropout == 0) {
    return run();
  }
  const std::scoped_lock lock(generator_mutex());
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const auto state = generator.get_state();
  const auto restore = c10::make_scope_exit([&] { generator.set_state(state); });
  generator.set_current_seed(source.seed);
  generator.set_offset(source.offset);
  return run();
}

}  // namespace vitpar::attention
