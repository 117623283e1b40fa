// Parses units of time, and counts days in each of CF's calendars.

#include "time_units.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <numeric>
#include <sstream>
#include <tuple>

#include "io/files.h"

namespace vitpar::fields::stored {
namespace {

std::string calendar_name(const TimeUnits& time) {
  const std::string name = io::lower_case(time.calendar);
  return name.empty() || name == "gregorian" ? "standard"
         : name == "365_day"                 ? "noleap"
         : name == "366_day"                 ? "all_leap"
                                             : name;
}

// Whether the calendar's days are the real ones, under whichever names.
bool has_real_days(const std::string& calendar) {
  return calendar == "standard" || calendar == "proleptic_gregorian" || calendar == "julian";
}

std::optional<int64_t> day_number(const std::string& calendar, int64_t year, int month, int day) {
  if (calendar == "360_day") {
    return year * 360 + int64_t{month} * 30 + day;
  }
  if (calendar == "noleap" || calendar == "all_leap") {
    constexpr std::array kBefore{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
    const int leap = calendar == "all_leap" ? 1 : 0;
    return year * (365 + leap) + kBefore.at(month - 1) + (month > 2 ? leap : 0) + day;
  }
  if (!has_real_days(calendar)) {
    return {};
  }
  // The Julian day number, from years that start in March.
  const int64_t years = year + 4800 - (month <= 2 ? 1 : 0);
  const int64_t days = day + (153 * ((month + 9) % 12) + 2) / 5 + 365 * years + years / 4;
  const bool is_julian =
      calendar == "julian" ||
      (calendar == "standard" && std::tuple(year, month, day) < std::tuple(1582, 10, 15));
  return is_julian ? days - 32083 : days - years / 100 + years / 400 - 32045;
}

struct TimeOrigin {
  double unit_seconds = 0;
  int64_t day = 0;
  double seconds = 0;  // into that day, in UTC
};

// The text is like "hours since 1970-1-1", with an optional "T6:30:15.5" and "Z" or "-06:00".
std::optional<TimeOrigin> parse_time_units(const TimeUnits& time) {
  static const std::map<std::string, double> kSeconds{{"nanosecond", 1e-9},
                                                      {"microsecond", 1e-6},
                                                      {"millisecond", 1e-3},
                                                      {"millisec", 1e-3},
                                                      {"msec", 1e-3},
                                                      {"ms", 1e-3},
                                                      {"second", 1},
                                                      {"sec", 1},
                                                      {"s", 1},
                                                      {"minute", 60},
                                                      {"min", 60},
                                                      {"hour", 3600},
                                                      {"hr", 3600},
                                                      {"h", 3600},
                                                      {"day", 86400},
                                                      {"d", 86400},
                                                      {"week", 604800}};
  std::istringstream text(io::lower_case(time.units));
  const auto skip = [&](char letter) { return text.peek() == letter && text.ignore(); };
  std::string unit;
  std::string since;
  int year = 0;
  int month = 0;
  int day = 0;
  text >> unit >> since >> year;
  if (!kSeconds.contains(unit) && unit.ends_with('s')) {
    unit.pop_back();
  }
  // Only in this calendar do all months have one length.
  const double unit_seconds = unit == "month" && calendar_name(time) == "360_day" ? 30 * 86400
                              : kSeconds.contains(unit) ? kSeconds.at(unit)
                                                        : 0;
  if (!(skip('-') && text >> month && skip('-') && text >> day) || since != "since" ||
      unit_seconds == 0 || month < 1 || month > 12 || day < 1 || day > 31) {
    return {};
  }
  const auto clock = [&] {
    double seconds = 0;
    double part = 0;
    for (double size = 3600; text >> part; size /= 60) {
      seconds += part * size;
      if (!skip(':')) {
        break;
      }
    }
    return seconds;
  };
  text >> std::ws;
  skip('t');
  const auto has_digit = [&] { return text.peek() >= '0' && text.peek() <= '9'; };
  double seconds = has_digit() ? clock() : 0;
  text >> std::ws;
  if (const int sign = skip('+') || has_digit() ? 1 : skip('-') ? -1 : 0; sign != 0) {
    const double zone = clock();
    const auto packed = static_cast<int64_t>(zone / 3600);  // as in +0530
    const int64_t minutes = packed / 100 * 60 + packed % 100;
    seconds -= sign * (packed >= 100 ? 60 * static_cast<double>(minutes) : zone);
  }
  std::string rest;
  text >> rest;
  const std::optional<int64_t> number = day_number(calendar_name(time), year, month, day);
  if (!number || !(rest.empty() || rest == "z" || rest == "utc" || rest == "gmt")) {
    return {};
  }
  return TimeOrigin{unit_seconds, *number, seconds};
}

std::vector<double> sorted_steps(const std::vector<double>& times) {
  std::vector<double> steps;
  for (size_t index = 1; index < times.size(); ++index) {
    steps.push_back(times[index] - times[index - 1]);
  }
  std::ranges::sort(steps);
  return steps;
}

double median_of(const std::vector<double>& sorted) {
  return sorted.empty() ? 0 : sorted[(sorted.size() - 1) / 2];
}

}  // namespace

bool TimeUnits::has_origin() const {
  return io::lower_case(units).find(" since ") != std::string::npos;
}

double TimeUnits::seconds() const {
  const std::optional<TimeOrigin> origin = parse_time_units(*this);
  return origin ? origin->unit_seconds : 0;
}

std::vector<int64_t> records_after_gaps(const std::vector<double>& times) {
  const double median = median_of(sorted_steps(times));
  std::vector<int64_t> records;
  for (int64_t record = 1; record < std::ssize(times); ++record) {
    if (!is_usual_step(times[record] - times[record - 1], median)) {
      records.push_back(record);
    }
  }
  return records;
}

double usual_step(const std::vector<double>& times) {
  std::vector<double> steps = sorted_steps(times);
  const double median = median_of(steps);
  std::erase_if(steps, [&](double step) { return !is_usual_step(step, median); });
  return steps.empty() || steps.front() == steps.back()
             ? median
             : std::accumulate(steps.begin(), steps.end(), 0.0) / static_cast<double>(steps.size());
}

std::optional<TimeConversion> time_conversion(const TimeUnits& from, const TimeUnits& to) {
  const std::string calendar = calendar_name(from);
  const bool is_same_calendar = calendar == calendar_name(to);
  if (is_same_calendar && from.units == to.units) {
    return TimeConversion{};
  }
  const std::optional<TimeOrigin> source = parse_time_units(from);
  const std::optional<TimeOrigin> target = parse_time_units(to);
  if (!source || !target ||
      !(is_same_calendar || (has_real_days(calendar) && has_real_days(calendar_name(to))))) {
    return {};
  }
  return TimeConversion{
      source->unit_seconds, target->unit_seconds,
      static_cast<double>(source->day - target->day) * 86400 + source->seconds - target->seconds};
}

}  // namespace vitpar::fields::stored
