// Checks that a file's variables fit together, and reads their coordinates.

#include "file_survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "axis_letters.h"
#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::fields::stored {
namespace {

constexpr int64_t kMostChannels = 1 << 20;

// An HDF5 file without scales often has datasets such as "lat" beside the field.
void adopt_coordinates(const Listing& listing, const std::string& letters, Variable& variable) {
  static const std::multimap<char, std::string> kNames{
      {'t', "time"}, {'y', "lat"}, {'y', "latitude"}, {'x', "lon"}, {'x', "longitude"}};
  for (size_t index = 0; index < letters.size(); ++index) {
    Axis& axis = variable.axes[index];
    for (auto [entry, end] = kNames.equal_range(letters[index]); entry != end; ++entry) {
      const Variable* found = listing.find_near(entry->second, variable.name);
      if (listing.coordinate(axis) == nullptr && found != nullptr &&
          found->shape() == Sizes{axis.size} &&
          (found->axes[0].name.empty() ||
           (found->axes[0].name == axis.name && letters[index] != 't'))) {
        axis.coordinate = found->name;
      }
    }
  }
}

// Returns the coordinate's values if they tell the indices apart, and else the indices.
std::vector<std::string> index_labels(const std::string& path, File& file, const Listing& listing,
                                      const Axis& axis) {
  std::vector<std::string> labels;
  if (const Variable* coordinate = listing.coordinate(axis)) {
    std::ranges::transform(coordinate->texts, std::back_inserter(labels), data::printable);
    if (coordinate->holds_numbers()) {
      for (const double value : read_decoded(path, file, *coordinate)) {
        labels.push_back(fmt::format("{:.7g}", value));
      }
    }
  }
  if (std::ssize(std::set(labels.begin(), labels.end())) != axis.size) {
    labels.clear();
    for (int64_t index = 0; index < axis.size; ++index) {
      labels.push_back(std::to_string(index));
    }
  }
  return labels;
}

std::vector<std::string> name_channels(const std::string& path, File& file, const Listing& listing,
                                       const Variable& variable, const std::string& letters) {
  const Sizes axes = axes_in_order(letters, "c");
  int64_t count = 1;
  for (const int64_t axis : axes) {
    count *= variable.axes[axis].size;
  }
  require(count <= kMostChannels, path, " (", variable.describe(), ") has ", count,
          " channels with the axes ", letters, "; the most is ", kMostChannels);
  if (variable.name.empty()) {
    return index_labels(path, file, listing, {.size = count});
  }
  std::vector<std::string> names{variable.name};
  for (const int64_t axis : axes) {
    const std::vector<std::string> labels = index_labels(path, file, listing, variable.axes[axis]);
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& label : labels) {
        longer.push_back(fmt::format("{}{}{}{}", name, axis == axes.front() ? "[" : ",", label,
                                     axis == axes.back() ? "]" : ""));
      }
    }
    names = std::move(longer);
  }
  return names;
}

// Prefers the axis's own coordinate if it counts from a date, and then one that `coordinates`
// names.
void add_times(File& file, FileSurvey& survey) {
  Part& part = survey.part;
  const Variable& variable = survey.variables[survey.leading()];
  const size_t index = part.readings[survey.leading()].letters.find('t');
  const Axis* axis = index == std::string::npos ? nullptr : &variable.axes[index];
  const Variable* own = axis == nullptr ? nullptr : survey.listing.coordinate(*axis);
  const Variable* best = nullptr;
  int best_rank = 0;
  const auto consider = [&](const Variable* candidate) {
    if (candidate == nullptr || !candidate->holds_numbers() ||
        candidate->shape() != (axis == nullptr ? Sizes{} : Sizes{axis->size}) ||
        (axis != nullptr && candidate != own && candidate->axes[0].name != axis->name)) {
      return;
    }
    const std::string name = io::lower_case(base_name(candidate->name));
    const bool is_named =
        candidate->text("standard_name") == "time" || name == "time" || name == "timestamp";
    const bool is_own_time = candidate == own && (is_named || name == "t");
    const int rank = !TimeUnits{candidate->text("units")}.has_origin() ? (is_own_time ? 1 : 0)
                     : candidate == own                                ? 4
                     : is_named                                        ? 3
                                                                       : 2;
    if (rank > best_rank) {
      best = candidate;
      best_rank = rank;
    }
  };
  consider(own);
  for (const std::string& name : variable.words("coordinates")) {
    consider(survey.listing.find_near(name, variable.name));
  }
  if (best == nullptr) {
    return;
  }
  std::vector<double> times = read_decoded(part.path, file, *best);
  for (size_t record = 0; record < times.size(); ++record) {
    if (std::isnan(times[record]) || (record > 0 && times[record] <= times[record - 1])) {
      // Separate samples may carry their dates in any order.
      require(best != own, "the times in ", part.path, " must increase, but ",
              data::printable(best->name), "[", record, "] is ",
              std::isnan(times[record])
                  ? "missing"
                  : fmt::format("{} after {}", times[record], times[record - 1]),
              "; sort the records, and drop repeated or unwritten ones");
      return;
    }
  }
  part.time_variable = best->name;
  part.time_units = {best->text("units"), best->text("calendar")};
  part.times = std::move(times);
}

void add_grid(File& file, FileSurvey& survey) {
  const std::string& letters = survey.part.readings[0].letters;
  for (const int64_t axis : axes_in_order(letters, "zyx")) {
    const Variable* coordinate = survey.listing.coordinate(survey.variables[0].axes[axis]);
    std::vector<double>& values = survey.grid.emplace_back();
    if (coordinate != nullptr && coordinate->holds_numbers()) {
      values = read_decoded(survey.part.path, file, *coordinate);
      if (letters[axis] == 'y' && holds_latitudes(*coordinate) &&
          std::ranges::all_of(values, [](double value) { return std::abs(value) <= 90.001; })) {
        survey.latitudes = values;
      }
    }
    const Axis& side = survey.variables[0].axes[axis];
    const std::vector<double>& affine = survey.listing.affine;
    std::vector<double>& ends = survey.part.ends.emplace_back();
    if (!values.empty()) {
      ends = {values.front(), values.back()};
    } else if (const size_t column = std::string_view("xyz").find(side.name);
               !affine.empty() && column < 3) {
      for (const int64_t index : {int64_t{0}, side.size - 1}) {
        for (size_t row = 0; row < affine.size(); row += 4) {
          ends.push_back(affine[row + 3] + affine[row + column] * static_cast<double>(index));
        }
      }
    }
  }
}

void add_notes(const SourceOptions& options, FileSurvey& survey) {
  constexpr int64_t kManyRecords = 8;
  std::set<std::string> told;
  for (size_t index = 0; index < survey.variables.size(); ++index) {
    const Variable& variable = survey.variables[index];
    const std::string& letters = survey.part.readings[index].letters;
    const std::string holder = fmt::format("{} ({})", survey.part.path, variable.describe());
    if (!options.axes && !options.holds_vectors && told.insert(letters).second) {
      survey.notes.push_back(fmt::format("{} is read with the axes {}; {} chooses others", holder,
                                         letters, options.axes_flag));
    }
    const size_t axis = letters.find('t');
    if (axis < variable.compressed_chunk.size() && !options.holds_vectors &&
        std::min(variable.compressed_chunk[axis], survey.part.records) >= kManyRecords &&
        told.insert("chunks").second) {
      survey.notes.push_back(
          fmt::format("{} is compressed in chunks of {} records, which a read must decompress "
                      "whole; nccopy -c or h5repack -l can give it chunks of one record",
                      holder, variable.compressed_chunk[axis]));
    }
  }
}

}  // namespace

FileSurvey::FileSurvey(const std::string& path, File& file, const SourceOptions& options)
    : part{.path = path},
      listing(file.list()),
      variables(choose_variables(path, listing, options)) {
  const std::vector<std::string> all_letters = axis_letters(path, listing, variables, options);
  const Variable* timed = nullptr;
  std::string time_axis;
  for (size_t index = 0; index < variables.size(); ++index) {
    Variable& variable = variables[index];
    const std::string& letters = all_letters[index];
    adopt_coordinates(listing, letters, variable);
    Sizes extent = axes_in_order(letters, "zyx");
    for (int64_t& side : extent) {
      side = variable.axes[side].size;
    }
    require(index == 0 || extent == part.extent, "the variables of ", path,
            " differ in their grid: ", variables[0].describe(), " has the axes ", all_letters[0],
            ", and ", variable.describe(), " has ", letters);
    part.extent = extent;
    if (const size_t at = letters.find('t'); at != std::string::npos) {
      const Axis& axis = variable.axes[at];
      if (timed == nullptr) {
        timed = &variable;
        time_axis = axis.coordinate;
        part.records = axis.size;
      }
      require(axis.size == part.records &&
                  (axis.coordinate == time_axis || axis.coordinate.empty() || time_axis.empty()),
              "the variables of ", path, " differ in their records: ", timed->describe(), ", and ",
              variable.describe());
    }
    part.readings.push_back(
        {variable.name, letters, variable.shape(), variable.type, Decoding(path, variable)});
    channels.push_back(name_channels(path, file, listing, variable, letters));
  }
  add_times(file, *this);
  add_grid(file, *this);
  add_notes(options, *this);
}

size_t FileSurvey::leading() const {
  const auto found = std::ranges::find_if(
      part.readings, [](auto& reading) { return reading.letters.find('t') != std::string::npos; });
  return found == part.readings.end() ? 0 : found - part.readings.begin();
}

std::string FileSurvey::describe() const {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> parts;
  parts.reserve(kMostShown + 1);
  for (size_t index = 0; index < std::min(variables.size(), kMostShown); ++index) {
    parts.push_back(variables[index].describe());
  }
  if (variables.size() > kMostShown) {
    parts.push_back(fmt::format("and {} more", variables.size() - kMostShown));
  }
  return fmt::format("{} ({})", part.path, fmt::join(parts, "; "));
}

}  // namespace vitpar::fields::stored
