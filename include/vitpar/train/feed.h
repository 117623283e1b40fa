#pragma once

#include <ATen/ops/full_like.h>
#include <c10/core/DeviceGuard.h>

#include <chrono>

#include "vitpar/data/ahead.h"
#include "vitpar/train/task.h"

namespace vitpar::train {

// A rank's microbatches, numbered from the start of the run, which workers read ahead of their use.
class Feed {
 public:
  struct Options {
    data::Split split = data::Split::train;
    std::function<Span(int64_t)> samples;  // of each microbatch
    int64_t microbatches = 0;
    int workers = 0;
  };

  Feed(const Task& task, const Options& options)
      : samples_(options.samples),
        ahead_(
            [this, &task, split = options.split](int64_t microbatch) {
              const c10::DeviceGuard pins_for(task.layout().mesh().device());
              Batch batch = task.read(split, samples(microbatch));
              if (samples_(microbatch).empty()) {
                batch.targets = at::full_like(batch.targets, ops::kIgnoreTarget);
              }
              return batch;
            },
            options.microbatches, options.workers) {}

  // A rank that has run out of samples must still take part in gathering sharded weights. It runs
  // one with no target.
  Span samples(int64_t microbatch) const {
    const Span own = samples_(microbatch);
    return own.empty() ? Span{0, 1} : own;
  }

  Batch take(int64_t microbatch) {
    const auto start = std::chrono::steady_clock::now();
    Batch batch = ahead_.take(microbatch);
    waited_ += std::chrono::steady_clock::now() - start;
    return batch;
  }

  // In `take`, since the last call.
  double seconds_waited() { return std::exchange(waited_, {}).count(); }

 private:
  std::function<Span(int64_t)> samples_;
  std::chrono::duration<double> waited_{};
  data::Ahead<Batch> ahead_;
};

}  // namespace vitpar::train
