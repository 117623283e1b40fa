// Lays a schedule's steps out as stretches of whole iterations, and looks them up.

#include "vitpar/config/batch_schedule.h"

#include <algorithm>
#include <iterator>

#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

using Stretch = BatchSchedule::Stretch;

// Returns the last stretch that starts no later than `place`, or else the first.
const Stretch& stretch_at(const std::vector<Stretch>& stretches, int64_t place,
                          int64_t Stretch::* start) {
  return *std::prev(
      std::ranges::upper_bound(stretches.begin() + 1, stretches.end(), place, {}, start));
}

}  // namespace

BatchSchedule::BatchSchedule() : stretches_{Stretch{.size = 1}} {}

BatchSchedule::BatchSchedule(const std::vector<Step>& steps, int64_t iteration, int64_t sample) {
  require(!steps.empty() && steps[0].sample == 0 && sample >= 0 &&
              std::ranges::is_sorted(steps, {}, &Step::sample) &&
              std::ranges::min(steps, {}, &Step::size).size > 0,
          "BatchSchedule: the steps must ascend from sample 0, and have positive sizes");
  while (true) {
    const auto next = std::ranges::upper_bound(steps, sample, {}, &Step::sample);
    const int64_t size = std::prev(next)->size;
    if (stretches_.empty() || stretches_.back().size != size) {
      stretches_.push_back({iteration, sample, size});
    }
    if (next == steps.end()) {
      return;
    }
    const int64_t count = ceil_div(next->sample - sample, size);
    iteration += count;
    sample += count * size;
  }
}

int64_t BatchSchedule::samples_before(int64_t iteration) const {
  const Stretch& stretch = stretch_at(stretches_, iteration, &Stretch::iteration);
  return stretch.sample + (iteration - stretch.iteration) * stretch.size;
}

int64_t BatchSchedule::iterations_within(int64_t samples) const {
  const Stretch& stretch = stretch_at(stretches_, samples, &Stretch::sample);
  return stretch.iteration + (samples - stretch.sample) / stretch.size;
}

int64_t BatchSchedule::iterations_covering(int64_t samples) const {
  const int64_t whole = iterations_within(samples);
  return whole + (samples_before(whole) < samples ? 1 : 0);
}

}  // namespace vitpar::config
