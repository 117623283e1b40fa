#pragma once

// LibTorch's own random generators, whose draws depend on the order of calls and so on the layout.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

namespace vitpar::dist {

// The state of the default generators of the CPU and of one device, as it was at construction.
class GeneratorState {
 public:
  explicit GeneratorState(at::Device device = at::kCPU) {
    take(at::kCPU);
    if (!device.is_cpu()) {
      take(device);
    }
  }

  // Returns whether anything has drawn from those generators since.
  bool has_advanced() const {
    return std::ranges::any_of(
        states_, [](const auto& entry) { return !state_of(entry.first).equal(entry.second); });
  }

  void restore() const {
    for (auto [generator, state] : states_) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(state);
    }
  }

 private:
  static at::Tensor state_of(at::Generator generator) {
    const std::scoped_lock lock(generator.mutex());
    return generator.get_state();
  }

  void take(at::Device device) {
    const at::Generator& generator = at::globalContext().defaultGenerator(device);
    states_.emplace_back(generator, state_of(generator));
  }

  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace vitpar::dist
