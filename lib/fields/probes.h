#pragma once

// A bounded, fixed sample of a series, and the moments of its values.

#include <functional>
#include <string>
#include <vector>

#include "vitpar/fields/encoding.h"

namespace vitpar::fields {

// The values that a measurement reads of a series, unless it has very many channels.
inline constexpr int64_t kProbedValues = 1 << 21;

struct Probe {
  int64_t record = 0;
  Box box;
  Box hidden;  // its values count as missing; may be empty

  // Returns [the box's sizes..., channels] of the record that is `later` steps after this one.
  at::Tensor read(const Series& series, int64_t later = 0) const;
};

struct Probes {
  std::vector<Probe> boxes;
  bool is_complete = true;  // whether they hold every value of the records
};

// Spreads boxes of about `budget` values in all evenly over these records. `hidden` gives the
// region to leave out of a field of some extent.
Probes spread_probes(const Series& series, const std::vector<Span>& records, int64_t budget,
                     const std::function<Box(const std::vector<int64_t>&)>& hidden = {});

// Returns the moments of the known values that `read` gives: NaN for a channel that has none.
Moments measure_moments(const Probes& probes, const std::function<at::Tensor(const Probe&)>& read);

// Returns the first channel whose measured values lie far from `assumed`, or -1.
int64_t misfit_channel(const Moments& measured, const Moments& assumed);

// Returns the channel's value from a list of one for all, or of one for each channel of a step.
inline double of_channel(const std::vector<double>& values, size_t channel) {
  return values[channel % values.size()];
}

// Returns such a list with a value for every channel.
inline std::vector<double> for_each_channel(const std::vector<double>& values, size_t channels) {
  std::vector<double> all(channels);
  for (size_t channel = 0; channel < channels; ++channel) {
    all[channel] = of_channel(values, channel);
  }
  return all;
}

}  // namespace vitpar::fields
