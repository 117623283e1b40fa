#pragma once

// Converts between CF's units of time, such as "hours since 1970-01-01 00:00:00".

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vitpar::fields::stored {

struct TimeUnits {
  std::string units;
  std::string calendar;

  // Returns whether they count from a date.
  bool has_origin() const;
  // Returns the length of one unit, or 0 if they are not understood.
  double seconds() const;
  // Returns the units of a duration, such as "hours".
  std::string step() const { return units.substr(0, units.find(' ')); }
};

struct TimeConversion {
  double from_seconds = 1;  // the length of each unit
  double to_seconds = 1;
  double shift_seconds = 0;

  double operator()(double time) const {
    return from_seconds == to_seconds ? time + shift_seconds / to_seconds
                                      : (time * from_seconds + shift_seconds) / to_seconds;
  }
};

// Returns nothing if the calendars differ, or if the units differ and one is not understood.
std::optional<TimeConversion> time_conversion(const TimeUnits& from, const TimeUnits& to);

// The margin lets calendar months pass.
inline bool is_usual_step(double step, double usual) {
  return usual > 0 && std::abs(step - usual) <= 0.15 * usual;
}

// Returns the mean of the steps near the median, so that months average out and a gap does not
// count, or 0 for fewer than two times.
double usual_step(const std::vector<double>& times);

// Returns the records that do not follow the one before them by about the median step.
std::vector<int64_t> records_after_gaps(const std::vector<double>& times);

}  // namespace vitpar::fields::stored
