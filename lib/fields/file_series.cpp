// Joins files into one series of records, and bounds what their open handles hold.

#include "file_series.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::fields::stored {
namespace {

constexpr int64_t kMostOpenFiles = 32;
constexpr int64_t kVolumeCacheBytes = 512 << 20;
constexpr int64_t kChunkCacheBytes = 64 << 20;

const Format* common_format(const std::vector<std::string>& paths) {
  require(!paths.empty(), "a source of fields needs at least one file");
  const Format* format = &readable_format(paths[0]);
  for (const std::string& path : paths) {
    require(&readable_format(path) == format, paths[0], " and ", path, " must have one format");
  }
  return format;
}

// One file may store as floats the grid that another has as doubles.
bool is_same_grid(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(a, b, [](double x, double y) {
    return !(std::abs(x - y) > 1e-6 * std::max(std::abs(x), std::abs(y)) + 1e-9);
  });
}

void require_agreement(const FileSurvey& first, const FileSurvey& other) {
  const std::string both = fmt::format("{} and {}", first.describe(), other.describe());
  require(first.part.times.empty() == other.part.times.empty(), "only one of ", both,
          " has a time coordinate");
  for (size_t index = 0; index < first.variables.size(); ++index) {
    const auto& ours = first.channels[index];
    const auto& theirs = other.channels[index];
    require(ours.size() == theirs.size(), both, " differ in their channels: ", ours.size(), " and ",
            theirs.size());
    if (const auto [a, b] = std::ranges::mismatch(ours, theirs); a != ours.end()) {
      throw InputError(fmt::format("{} differ in their channels: {} and {}", both, *a, *b));
    }
    const std::string units = first.variables[index].text("units");
    const std::string other_units = other.variables[index].text("units");
    require(units == other_units, both, " differ in the units of ", first.variables[index].name,
            ": '", data::printable(units), "' and '", data::printable(other_units), "'");
  }
  require(first.part.extent.size() == other.part.extent.size(), both,
          " differ in their number of axes in space");
  // Separate samples may each have their own grid.
  if (!first.part.times.empty()) {
    require(first.part.extent == other.part.extent, both, " differ in the size of their grid");
    for (size_t side = 0; side < first.grid.size(); ++side) {
      require(is_same_grid(first.grid[side], other.grid[side]), both,
              " differ in their coordinates along ", "zyx"[3 - first.grid.size() + side]);
    }
  }
}

TimeConversion conversion_between(const Part& from, const Part& to) {
  const auto conversion = time_conversion(from.time_units, to.time_units);
  const auto describe = [](const Part& part) {
    const auto& [units, calendar] = part.time_units;
    return data::printable(fmt::format("{} ('{}', {} calendar)", part.path, units,
                                       calendar.empty() ? "standard" : calendar));
  };
  if (!conversion) {
    throw InputError(fmt::format(
        "the times of {} cannot be converted to those of {}; give both the same units and calendar",
        describe(from), describe(to)));
  }
  return *conversion;
}

}  // namespace

FileSeries::FileSeries(SourceOptions given)
    : options(std::move(given)), format(common_format(options.paths)) {
  const int64_t handles = std::min<int64_t>(std::ssize(options.paths), kMostOpenFiles) *
                          std::max<int64_t>(std::ssize(options.variables), 1);
  cache_bytes_ = kChunkCacheBytes / handles;
  const auto survey = [&](const std::string& path) {
    const io::MappedFile regular(path);  // says why a path is no readable file
    return FileSurvey(path, *open(path), options);
  };
  const FileSurvey first = survey(options.paths[0]);
  if (options.variables.empty() && format->has_names) {
    options.variables = {first.variables[0].name};
  }
  for (size_t index = 0; index < first.channels.size(); ++index) {
    channels.insert(channels.end(), first.channels[index].begin(), first.channels[index].end());
    channel_units.resize(channels.size(), first.variables[index].text("units"));
  }
  latitudes = first.latitudes;
  notes = first.notes;
  parts.push_back(first.part);
  for (size_t index = 1; index < options.paths.size(); ++index) {
    FileSurvey other = survey(options.paths[index]);
    require_agreement(first, other);
    if (!is_same_grid(latitudes, other.latitudes)) {
      latitudes.clear();
    }
    parts.push_back(std::move(other.part));
  }
  if (!first.part.times.empty()) {
    order_by_time();
  }
  for (Part& part : parts) {
    part.first_record = std::exchange(records, records + part.records);
    for (const Reading& reading : part.readings) {
      type = reading.decoding.exact_type() == at::kDouble ? at::kDouble : type;
      holds_bytes = holds_bytes && reading.decoding.holds_bytes();
    }
  }
  description = first.describe();
  if (parts.size() > 1) {
    description += fmt::format(" and {}{}, with {} records in all", parts.size() - 1,
                               parts.size() == 2 ? " more file" : " more files", records);
  }
}

void FileSeries::order_by_time() {
  std::vector<std::pair<double, size_t>> starts;
  starts.reserve(parts.size());
  for (size_t index = 0; index < parts.size(); ++index) {
    starts.emplace_back(conversion_between(parts[index], parts[0])(parts[index].times[0]), index);
  }
  if (!std::ranges::is_sorted(starts)) {
    notes.emplace_back("the files are read in the order of their times");
  }
  std::ranges::sort(starts);
  std::vector<Part> ordered;
  ordered.reserve(parts.size());
  for (const auto& [time, index] : starts) {
    ordered.push_back(std::move(parts[index]));
  }
  parts = std::move(ordered);
  for (size_t index = 0; index < parts.size(); ++index) {
    const Part& part = parts[index];
    const TimeConversion convert = conversion_between(part, parts[0]);
    const double start = convert(part.times[0]);
    // The margin is for the conversion's rounding.
    if (index > 0 && start - times.back() <= 1e-14 * std::abs(start)) {
      throw InputError(fmt::format(
          "the times of {} and {} overlap: the first ends at {}, and the second starts at {} ({}). "
          "Each time must be in one file, with all of its variables",
          parts[index - 1].path, part.path, times.back(), start,
          data::printable(parts[0].time_units.units)));
    }
    std::ranges::transform(part.times, std::back_inserter(times), convert);
  }
}

const Part& FileSeries::part_of(int64_t record) const {
  if (record < 0 || record >= records) {
    throw InputError(fmt::format("{} has no record {}", description, record));
  }
  return *--std::ranges::upper_bound(parts, record, {}, &Part::first_record);
}

std::shared_ptr<File> FileSeries::open(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(open_, [&](auto& entry) { return entry.first == path; });
  if (found != open_.end()) {
    open_.splice(open_.begin(), open_, found);
    return found->second;
  }
  open_.emplace_front(path, format->open(path, cache_bytes_));
  // A file takes its bytes of the budget, or with a descriptor a fixed share. The latest one stays.
  constexpr int64_t kLeastBytes = kVolumeCacheBytes / 1024;
  int64_t total = 0;
  for (auto entry = open_.begin(); entry != open_.end(); ++entry) {
    const int64_t held = entry->second->held_bytes();
    total += held > 0 ? std::max(held, kLeastBytes) : kVolumeCacheBytes / kMostOpenFiles;
    if (total > kVolumeCacheBytes && entry != open_.begin()) {
      open_.erase(entry, open_.end());
      break;
    }
  }
  return open_.front().second;
}

}  // namespace vitpar::fields::stored
