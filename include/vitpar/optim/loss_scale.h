#pragma once

// Dynamic loss scaling, for fp16.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "vitpar/core/error.h"

namespace vitpar::optim {

// A step that can neither be taken nor skipped. Every rank throws it, and the weights and the
// optimizer's state are still those of the step before.
class NotFinite : public Error {
 public:
  using Error::Error;
};

struct LossScaleOptions {
  double initial = 65536;
  bool dynamic = true;
  double minimum = 1;
  int64_t window = 1000;   // clean steps in a row that double it
  int64_t hysteresis = 2;  // the overflow, since it last doubled, from which each halves it
};

struct LossScaleState {
  double value = 1;
  int64_t patience = 0;  // overflows until one halves it
  int64_t clean_steps = 0;
};

// The factor on the loss that keeps fp16's gradients in range, by Megatron-LM's rules.
class LossScale {
 public:
  explicit LossScale(const LossScaleOptions& options = {})
      : options_(options), value_(options.initial), patience_(options.hysteresis) {
    require(std::isfinite(value_) && value_ > 0 && options.window > 0 && options.hysteresis > 0 &&
                (!options.dynamic || (options.minimum > 0 && options.minimum <= value_)),
            "LossScale: needs 0 < minimum ", options.minimum, " <= initial ", options.initial,
            ", and a positive window and hysteresis");
  }

  double value() const { return value_; }

  // Nothing for a fixed scale, which takes no state either.
  std::optional<LossScaleState> state() const {
    return options_.dynamic ? std::optional(LossScaleState{value_, patience_, clean_steps_})
                            : std::nullopt;
  }
  void restore(const LossScaleState& state) {
    if (options_.dynamic) {
      value_ = std::max(state.value, options_.minimum);
      patience_ = state.patience;
      clean_steps_ = state.clean_steps;
    }
  }

  // Throws where it would have to fall below its minimum: the run could then only skip for ever.
  void update(bool overflowed) {
    if (!options_.dynamic) {
      return;
    }
    if (overflowed && patience_ <= 1 && value_ <= options_.minimum) {
      throw NotFinite(concat("the loss or the gradients overflow even at the least loss scale, ",
                             value_, "; a lower learning rate or bf16 may help"));
    }
    clean_steps_ = overflowed ? 0 : clean_steps_ + 1;
    if (overflowed && --patience_ <= 0) {
      value_ = std::max(value_ / 2, options_.minimum);
    } else if (clean_steps_ >= options_.window) {
      value_ *= 2;
      clean_steps_ = 0;
      patience_ = options_.hysteresis;
    }
  }

 private:
  LossScaleOptions options_;
  double value_;
  int64_t patience_;
  int64_t clean_steps_ = 0;
};

}  // namespace vitpar::optim
