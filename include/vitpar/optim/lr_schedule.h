#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace vitpar::optim {

enum class Decay : uint8_t { constant, linear, cosine, inverse_square_root };

// Megatron-LM's schedules. `warmup` and `decay_end` count from the start, in any one unit: samples
// or iterations.
struct LrSchedule {
  double lr = 0;
  double min_lr = 0;
  Decay decay = Decay::linear;
  int64_t warmup = 0;
  int64_t decay_end = 0;

  // The rate of the update that follows `done` units. With a warm-up, the first is 0.
  double operator()(int64_t done) const {
    const auto ratio = [](int64_t part, int64_t whole) {
      return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
    };
    if (warmup > 0 && done <= warmup) {
      return lr * ratio(done, warmup);
    }
    if (decay == Decay::constant) {
      return lr;
    }
    if (done > decay_end) {
      return min_lr;
    }
    if (decay == Decay::inverse_square_root) {
      return std::max(min_lr, lr * std::sqrt(ratio(std::max<int64_t>(warmup, 1), done)));
    }
    const double progress = ratio(done - warmup, decay_end - warmup);
    const double left =
        decay == Decay::cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
    return min_lr + (lr - min_lr) * left;
  }
};

}  // namespace vitpar::optim
