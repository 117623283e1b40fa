// Reads Megatron-LM's two notations for batch sizes, and turns lengths of any unit into samples.

#include "lengths.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <ranges>
#include <sstream>

#include "schema.h"

namespace vitpar::config {
namespace {

using BatchSteps = std::vector<BatchSchedule::Step>;

constexpr int64_t kMostBatchSteps = 10'000;
constexpr double kMostSamples = 1e18;

// Reads a count such as 768, 1e6 or 2.5B, and drops any fraction.
std::optional<int64_t> read_count(std::string_view word) {
  const size_t suffix = word.empty() ? std::string_view::npos
                                     : std::string_view("KMBT").find(static_cast<char>(
                                           std::toupper(static_cast<unsigned char>(word.back()))));
  const bool has_suffix = suffix != std::string_view::npos;
  const double count =
      read_number(word.substr(0, word.size() - (has_suffix ? 1 : 0))).value_or(-1) *
      (has_suffix ? std::pow(1000.0, static_cast<double>(suffix + 1)) : 1);
  return count >= 0 && count <= kMostSamples ? std::optional(static_cast<int64_t>(count))
                                             : std::nullopt;
}

BatchSteps read_batch_steps(const Settings& s) {
  constexpr std::string_view kFlag = "--step-batch-size-schedule";
  std::string text = fmt::format("{}", fmt::join(s.step_batch_size_schedule, " "));
  std::ranges::replace(text, ',', ' ');
  std::istringstream entries(text);
  BatchSteps steps;
  for (std::string entry; entries >> entry;) {
    const size_t colon = entry.find(':');
    const auto start = read_count(std::string_view(entry).substr(0, colon));
    const auto size = colon == std::string::npos
                          ? std::nullopt
                          : read_count(std::string_view(entry).substr(colon + 1));
    require(start && size, kFlag, " cannot read '", entry.substr(0, 40),
            "'; it takes START:SIZE pairs such as \"0:768 250B:1536\", with K, M, B or T");
    require(*size >= 1 && *size <= kLargestSize, kFlag, " has the size ", *size,
            "; a global batch is between 1 and ", kLargestSize);
    require(std::ssize(steps) < kMostBatchSteps, kFlag, " may have at most ", kMostBatchSteps,
            " steps");
    steps.push_back({*start, *size});
  }
  std::ranges::sort(steps, {}, &BatchSchedule::Step::sample);
  require(!steps.empty() && steps[0].sample == 0, kFlag,
          " has no size for the start of the run; begin it with 0:SIZE");
  if (const auto twice = std::ranges::adjacent_find(steps, {}, &BatchSchedule::Step::sample);
      twice != steps.end()) {
    throw InputError(
        fmt::format("{} has two sizes that start at {}; keep one", kFlag, twice->sample));
  }
  for (auto& step : steps) {
    step.sample /= s.seq_length.value_or(1);
  }
  return steps;
}

void require_even_ramp(const Settings& s, int64_t global_batch_size) {
  const auto& ramp = s.rampup_batch_size;
  const std::string flag = fmt::format("--rampup-batch-size {}", fmt::join(ramp, " "));
  require(ramp.size() == 3 && ramp[0] > 0 && ramp[1] > 0, flag,
          " is not START INCREMENT SAMPLES, of which the first two are positive");
  const int64_t rise = global_batch_size - ramp[0];
  require(rise >= 0, flag, " starts above the global batch of ", global_batch_size,
          ", at which it ends; give a larger --global-batch-size");
  require(rise % ramp[1] == 0, flag, " does not reach the global batch of ", global_batch_size,
          " in even steps; give an increment that divides ", rise);
  require(rise / ramp[1] <= kMostBatchSteps, flag, " has ", rise / ramp[1],
          " steps, and may have at most ", kMostBatchSteps, "; give a larger increment");
}

bool is_usable_ramp(const std::vector<int64_t>& ramp, int64_t full) {
  return ramp.size() == 3 && ramp[0] > 0 && ramp[0] <= full && ramp[1] > 0 &&
         (full - ramp[0]) / ramp[1] <= kMostBatchSteps;
}

BatchSteps steps_of_ramp(const std::vector<int64_t>& ramp, int64_t full) {
  const int64_t start = ramp[0], increment = ramp[1], samples = ramp[2];
  const int64_t increments = ceil_div(full - start, increment);
  BatchSteps steps{{0, start}};
  for (int64_t step = 1; step <= increments; ++step) {
    // Megatron-LM divides in floating point, which decides a batch that starts on a boundary.
    const double each = static_cast<double>(samples) / static_cast<double>(increments);
    const auto counts = std::views::iota(int64_t{0}, samples + 1);
    const auto first = std::ranges::partition_point(counts, [&](int64_t consumed) {
      return samples > 0 && static_cast<double>(consumed) / each < static_cast<double>(step);
    });
    steps.push_back(
        {first == counts.end() ? samples + 1 : *first, std::min(start + step * increment, full)});
  }
  return steps;
}

BatchSteps steps_if_readable(const Settings& s) {
  try {
    return read_batch_steps(s);
  } catch (const InputError&) {
    return {};
  }
}

// Rounds up, but not for the error of a product such as 0.1 x 30.
int64_t samples_in_epochs(double epochs, int64_t epoch_size) {
  const double samples = std::min(epochs * static_cast<double>(epoch_size), kMostSamples);
  return std::llround(std::ceil(samples * (1 - 0x1p-50)));
}

// Returns the samples that were asked for, had the run begun with these settings.
int64_t derive_run_length(const Settings& s, const BatchSchedule& whole, Resolved& r) {
  if (s.train_iters) {
    r.train_iters = *s.train_iters;
    r.train_samples = r.batches.samples_before(std::max(r.train_iters, r.standing.iteration));
    return whole.samples_before(r.train_iters);
  }
  if (s.train_samples) {
    r.train_iters = r.batches.iterations_within(*s.train_samples);
    return r.train_samples = *s.train_samples;
  }
  if (!s.train_epochs || r.standing.epoch_size == 0) {
    return 0;
  }
  const int64_t asked = samples_in_epochs(*s.train_epochs, r.standing.epoch_size);
  r.train_iters = r.batches.iterations_covering(asked);
  r.train_samples = r.batches.samples_before(r.train_iters);
  if (r.train_samples > asked && r.train_iters > r.standing.iteration) {
    r.notes.push_back(fmt::format(
        "--train-epochs {} takes {} samples; so that none is left out, the last global batch is "
        "filled up with the next {}",
        *s.train_epochs, asked, r.train_samples - asked));
  }
  return asked;
}

int64_t share_of(double fraction, int64_t samples) {
  return std::min<int64_t>(std::llround(fraction * static_cast<double>(samples)), samples);
}

void derive_warmup(const Settings& s, const BatchSchedule& whole, Resolved& r) {
  const int64_t share = std::min(share_of(s.lr_warmup_fraction.value_or(0), r.lr_decay_samples),
                                 std::max<int64_t>(r.lr_decay_samples - 1, 0));
  r.lr_warmup_samples = s.lr_warmup_iters ? whole.samples_before(*s.lr_warmup_iters)
                                          : s.lr_warmup_samples.value_or(share);
  const bool is_preset = option_named("lr-warmup-iters").is_from_preset(s) ||
                         option_named("lr-warmup-samples").is_from_preset(s);
  const bool awaits_data = s.train_epochs && r.lr_decay_samples == 0;
  if (is_preset && !awaits_data && r.lr_warmup_samples >= r.lr_decay_samples) {
    const int64_t iters = whole.iterations_within(r.lr_decay_samples) / 10;
    r.notes.push_back(
        fmt::format("the preset's warm-up of {} iterations does not fit this run; it is cut to {}",
                    whole.iterations_within(r.lr_warmup_samples), iters));
    r.lr_warmup_samples = whole.samples_before(iters);
  }
}

int64_t final_decay(const Settings& s, const BatchSchedule& whole, int64_t decay_end) {
  if (s.lr_wsd_decay_iters) {
    const int64_t last = whole.iterations_covering(decay_end);
    return whole.samples_before(last) - whole.samples_before(last - *s.lr_wsd_decay_iters);
  }
  return s.lr_wsd_decay_samples.value_or(share_of(s.lr_wsd_decay_fraction.value_or(0), decay_end));
}

}  // namespace

void require_valid_batches(const Settings& s, const Resolved& r) {
  const auto& ramp = s.rampup_batch_size;
  // Once its ramp is over, a run may go on with any global batch.
  const bool is_over = ramp.size() == 3 && r.standing.samples > ramp[2];
  if (!s.step_batch_size_schedule.empty()) {
    read_batch_steps(s);
  } else if (!ramp.empty() && !is_over && r.global_batch_size > 0) {
    require_even_ramp(s, r.global_batch_size);
  }
}

int64_t largest_scheduled_batch(const Settings& s) {
  const BatchSteps steps = s.step_batch_size_schedule.empty() ? BatchSteps() : steps_if_readable(s);
  return steps.empty() ? 0 : std::ranges::max(steps, {}, &BatchSchedule::Step::size).size;
}

BatchSchedule batch_schedule(const Settings& s, int64_t global_batch_size,
                             const Standing& standing) {
  const int64_t full = std::clamp<int64_t>(global_batch_size, 1, kLargestSize);
  BatchSteps steps;
  if (!s.step_batch_size_schedule.empty()) {
    steps = steps_if_readable(s);
  } else if (is_usable_ramp(s.rampup_batch_size, full)) {
    steps = steps_of_ramp(s.rampup_batch_size, full);
  }
  if (steps.empty()) {
    steps.push_back({0, full});
  }
  return BatchSchedule(steps, standing.iteration, standing.samples);
}

// A length in updates stands for the samples that those updates really take.
void derive_lengths(const Settings& s, Resolved& r) {
  if (r.global_batch_size == 0 || r.global_batch_size > kLargestSize) {
    return;  // a rule reports it
  }
  const BatchSchedule whole = batch_schedule(s, r.global_batch_size);
  const int64_t run = derive_run_length(s, whole, r);
  r.lr_decay_samples =
      s.lr_decay_iters ? whole.samples_before(*s.lr_decay_iters) : s.lr_decay_samples.value_or(run);
  derive_warmup(s, whole, r);
  r.lr_wsd_decay_samples =
      s.lr_decay_style == "WSD" ? final_decay(s, whole, r.lr_decay_samples) : 0;
}

}  // namespace vitpar::config
