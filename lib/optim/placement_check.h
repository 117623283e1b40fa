#pragma once

// Finds a parameter whose declared placement is wrong, by comparing the tensor ranks' gradients.

#include <ATen/ATen.h>

#include <bit>
#include <string>

#include "vitpar/dist/group.h"

namespace vitpar::optim {

// Where each tensor rank is said to have a parameter's whole gradient, only the first rank's is
// used. If the ranks really hold parts of it, the model would train wrongly in silence. So their
// gradients are compared in steps 1, 2, 4, 8 and so on: early ones may still be zero.
class PlacementCheck {
 public:
  void begin_step() {
    names_.clear();
    samples_.clear();
  }

  // Notes a gradient's norm, and its product with a fixed direction.
  void add(const std::string& name, const at::Tensor& gradient) {
    if (std::has_single_bit(finished_steps_ + 1) && gradient.numel() > 0) {
      names_.push_back(name);
      const auto direction = at::arange(gradient.numel(), gradient.options()).cos_();
      samples_.push_back(at::stack({gradient.norm(), gradient.dot(direction)}).to(at::kDouble));
    }
  }

  // Returns the name of a parameter whose gradients differ, or nothing. Every tensor rank calls it.
  std::string finish_step(const dist::Group& tensor) {
    ++finished_steps_;
    if (samples_.empty()) {
      return "";
    }
    const auto own = at::stack(samples_);
    auto extremes = at::stack({own, -own});
    tensor.named("placement check").all_reduce(extremes, dist::Reduce::max).wait();
    extremes = extremes.cpu();
    // A GPU adds in no fixed order, so a gradient that should be zero is all noise.
    const auto norms = extremes[0].select(1, 0);
    const auto differs = extremes.sum(0).amax(1).gt(0.02 * norms + 1e-6 * norms.max()).nonzero();
    return differs.numel() > 0 ? names_[differs[0].item<int64_t>()] : "";
  }

 private:
  uint64_t finished_steps_ = 0;
  std::vector<std::string> names_;
  Tensors samples_;
};

}  // namespace vitpar::optim
