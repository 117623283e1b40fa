#pragma once

// Learning-rate schedules: a warm-up, and then a decay.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace vitpar::optim {

enum class Decay : uint8_t { constant, linear, cosine, inverse_square_root, exponential, wsd };

// The shape of the final decay under `Decay::wsd`, which is warm-up, stable, decay.
enum class WsdDecay : uint8_t { exponential, linear, cosine, minus_sqrt };

// Megatron-LM's schedules. `warmup` and `decay_end` count from the start, in any one unit: samples
// or iterations.
struct LrSchedule {
  double lr = 0;
  double min_lr = 0;
  Decay decay = Decay::linear;
  int64_t warmup = 0;
  int64_t decay_end = 0;
  double initial_lr = 0;  // where the warm-up starts
  // The units in one iteration, to follow GPT-NeoX instead: the warm-up starts an iteration in, a
  // linear decay aims at 0, `min_lr` is a floor, and the curve goes on past `decay_end`.
  int64_t neox_iteration = 0;
  // Under `Decay::wsd`, the rate stays at `lr` until this many units before `decay_end`.
  int64_t wsd_length = 0;
  WsdDecay wsd_decay = WsdDecay::exponential;

  // The rate of the update that follows `done` units. With a warm-up, the first is 0.
  double operator()(int64_t done) const {
    const auto ratio = [](int64_t part, int64_t whole) {
      return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
    };
    const bool neox = neox_iteration > 0;
    if (warmup > 0 && done <= warmup) {
      return initial_lr + (lr - initial_lr) * ratio(std::max(done, neox_iteration), warmup);
    }
    if (decay == Decay::constant) {
      return lr;
    }
    if (done > decay_end && (!neox || decay == Decay::wsd)) {
      return min_lr;
    }
    if (decay == Decay::wsd) {
      const int64_t decayed = done - (decay_end - wsd_length);
      return decayed <= 0 ? lr : min_lr + (lr - min_lr) * wsd_share(ratio(decayed, wsd_length));
    }
    const double progress = ratio(done - warmup, decay_end - warmup);
    switch (decay) {
      case Decay::inverse_square_root:
        return std::max(min_lr, lr * std::sqrt(ratio(std::max<int64_t>(warmup, 1), done)));
      case Decay::exponential:  // halves, by GPT-NeoX's rounding of ln 2
        return std::max(min_lr, lr * std::exp(-0.693 * progress));
      case Decay::cosine:
        return min_lr + (lr - min_lr) * ((1 + std::cos(std::numbers::pi * progress)) / 2);
      default:
        return neox ? std::max(min_lr, lr * (1 - progress))
                    : min_lr + (lr - min_lr) * (1 - progress);
    }
  }

 private:
  // Falls from 1 to 0 as `progress` goes from 0 to 1.
  double wsd_share(double progress) const {
    switch (wsd_decay) {
      case WsdDecay::linear:
        return 1 - progress;
      case WsdDecay::cosine:
        return (1 + std::cos(std::numbers::pi * progress)) / 2;
      case WsdDecay::minus_sqrt:
        return 1 - std::sqrt(progress);
      default:
        return std::exp2(1 - progress) - 1;
    }
  }
};

}  // namespace vitpar::optim
