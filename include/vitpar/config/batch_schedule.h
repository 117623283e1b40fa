#pragma once

// Which samples each iteration takes, where the global batch may change as a run goes on.

#include <cstdint>
#include <vector>

#include "vitpar/core/span.h"

namespace vitpar::config {

// Iterations count from 0, and they and the samples count from the start of the run.
class BatchSchedule {
 public:
  // An iteration has this size if at least `sample` samples were consumed before it.
  struct Step {
    int64_t sample = 0;
    int64_t size = 0;
  };
  // Iterations of one size, from the first of them until the next stretch begins.
  struct Stretch {
    int64_t iteration = 0;
    int64_t sample = 0;
    int64_t size = 0;
  };

  // Batches of one sample.
  BatchSchedule();
  // The steps ascend from sample 0. The schedule begins where `iteration` iterations have consumed
  // `sample` samples, and takes anything before that to have had its first size.
  explicit BatchSchedule(const std::vector<Step>& steps, int64_t iteration = 0, int64_t sample = 0);

  int64_t samples_before(int64_t iteration) const;
  Span batch_of(int64_t iteration) const {
    return {samples_before(iteration), samples_before(iteration + 1)};
  }
  // Returns the most iterations that `samples` samples fill, and the fewest that consume them all.
  int64_t iterations_within(int64_t samples) const;
  int64_t iterations_covering(int64_t samples) const;

  // Neighbouring stretches differ in size, and the last has no end.
  const std::vector<Stretch>& stretches() const { return stretches_; }

 private:
  std::vector<Stretch> stretches_;
};

}  // namespace vitpar::config
