// Matches the files of inputs and targets by their names, and their records by time and place.

#include "pairing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "io/files.h"
#include "time_units.h"
#include "traits.h"
#include "vitpar/core/error.h"

namespace vitpar::fields {
namespace {

using NameParts = std::vector<std::string>;

bool is_numeral(char letter) { return letter >= '0' && letter <= '9'; }

// Splits a path into its numbers and its words.
NameParts parts_of_name(const std::string& path) {
  NameParts parts;
  int last = 0;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const int kind = is_numeral(letter) ? 1 : byte > 127 || std::isalpha(byte) != 0 ? 2 : 0;
    if (kind != 0 && kind != last) {
      parts.emplace_back();
    }
    if (kind != 0) {
      parts.back() += letter;
    }
    last = kind;
  }
  return parts;
}

std::string without_zeros(const std::string& part) {
  return part.substr(std::min(part.find_first_not_of('0'), part.size() - 1));
}

// Returns what tells each path from the others, such as {"7"} for sub-07/sub-07_T1w.nii.
std::vector<NameParts> subjects_of(const std::vector<std::string>& paths) {
  std::vector<NameParts> all;
  all.reserve(paths.size());
  std::map<std::string, int64_t> shared;  // how often every path has the part
  for (const std::string& path : paths) {
    const NameParts& parts = all.emplace_back(parts_of_name(path));
    for (size_t index = 0; all.size() == 1 && index < parts.size(); ++index) {
      ++shared[parts[index]];
    }
    for (auto& [part, count] : shared) {
      count = std::min<int64_t>(count, std::ranges::count(parts, part));
    }
  }
  for (NameParts& parts : all) {
    auto left = shared;
    NameParts own;
    for (const std::string& part : parts) {
      if (--left[part] < 0 && (own.empty() || own.back() != without_zeros(part))) {
        own.push_back(without_zeros(part));
      }
    }
    parts = std::move(own);
  }
  return all;
}

void check_times(const Source& inputs, const Source& targets, std::vector<std::string>& notes) {
  const std::vector<double> own = inputs.times(), wanted = targets.times_like(inputs);
  if (own.empty() || wanted.size() != own.size()) {
    return;
  }
  // A mean may be stamped with the start or the middle of its period.
  const double step = stored::usual_step(own), margin = 0.6 * step;
  const double shift = wanted[0] - own[0];
  for (size_t index = 1; index < own.size(); ++index) {
    const auto record = static_cast<int64_t>(index);
    if (std::abs(wanted[index] - own[index] - shift) > margin) {
      throw InputError(fmt::format(
          "inputs and targets are paired by index, but {} has the time {}, and {} has {} in the "
          "same units; give both the same time steps",
          inputs.locate(record), own[index], targets.locate(record), wanted[index]));
    }
  }
  if (step > 0 && std::abs(shift) > margin) {
    notes.push_back(fmt::format(
        "warning: inputs and targets are paired by index, so each target is {:.3g} time steps {} "
        "than its input, starting with {} and {}",
        std::abs(shift) / step, shift > 0 ? "later" : "earlier", inputs.locate(0),
        targets.locate(0)));
  }
}

}  // namespace

bool is_naturally_before(const std::string& a, const std::string& b) {
  const auto key = [](const std::string& path) {
    std::vector<std::pair<size_t, std::string>> parts;
    for (const std::string& part : parts_of_name(path)) {
      parts.emplace_back(is_numeral(part[0]) ? without_zeros(part).size() : SIZE_MAX,
                         without_zeros(part));
    }
    return std::pair(parts, path);
  };
  return key(a) < key(b);
}

std::vector<std::string> field_files(const std::vector<std::string>& paths,
                                     const std::string& flag) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code ignored;
    require(std::filesystem::exists(path, ignored), flag, " ", path, " is not there");
    if (!std::filesystem::is_directory(path, ignored)) {
      files.push_back(path);
      continue;
    }
    const auto before = std::ssize(files);
    for (const std::string file : io::list_folder(path)) {
      require(!file.ends_with("_images.npy"), flag, " ", path,
              " has the arrays of a training run; name one of them, such as ", file);
      if (is_field_file(file)) {
        files.push_back(file);
      }
    }
    require(std::ssize(files) > before, flag, " ", path,
            " has no NetCDF, HDF5, NIfTI or .npy file; its subfolders are not searched");
    std::sort(files.begin() + before, files.end(), is_naturally_before);
  }
  return files;
}

std::vector<std::string> files_in_order_of(const Source& inputs,
                                           const std::vector<std::string>& targets,
                                           std::vector<std::string>& notes) {
  const std::vector<std::string> paths = inputs.paths();
  if (paths.size() < 2 || targets.size() < 2) {
    return targets;
  }
  const std::vector<NameParts> own = subjects_of(paths), theirs = subjects_of(targets);
  std::map<NameParts, size_t> places;
  for (size_t index = 0; index < targets.size(); ++index) {
    places.emplace(theirs[index], index);
  }
  std::vector<std::string> ordered;
  std::string lone;
  for (size_t index = 0; index < paths.size(); ++index) {
    if (const auto found = places.find(own[index]); found != places.end()) {
      ordered.push_back(targets[found->second]);
    } else if (lone.empty()) {
      lone = paths[index];
    }
  }
  if (ordered.empty() || places.size() < targets.size() ||
      std::set(own.begin(), own.end()).size() < own.size()) {
    if (inputs.times().empty()) {
      notes.push_back(fmt::format(
          "the files' names do not pair them, so their order does, starting with {} and {}",
          paths[0], targets[0]));
    }
    return targets;
  }
  if (!lone.empty() || ordered.size() < targets.size()) {
    // Times are checked record by record.
    const std::set<std::string> paired(ordered.begin(), ordered.end());
    require(!inputs.times().empty(),
            "the files of inputs and targets are paired by their names, but ",
            lone.empty()
                ? *std::ranges::find_if(targets, [&](auto& path) { return !paired.contains(path); })
                : lone,
            lone.empty() ? " has no input" : " has no target", "; add that, or leave the file out");
    return targets;
  }
  if (ordered != targets && inputs.times().empty()) {
    notes.push_back(fmt::format("the files are paired by their names, such as {} with {}", paths[0],
                                ordered[0]));
  }
  return ordered;
}

void check_pairs(const Source& inputs, const Source& targets, std::vector<std::string>& notes) {
  require(inputs.times().empty() == targets.times().empty() ||
              !(inputs.is_reordered() || targets.is_reordered()) ||
              subjects_of(inputs.paths()) == subjects_of(targets.paths()),
          "only one of ", inputs.describe(), " and ", targets.describe(),
          " has times, which put its files in another order; give the files of both in the order "
          "of time");
  check_times(inputs, targets, notes);
  const int64_t records = std::min(inputs.records(), targets.records());
  for (int64_t record = 0; record < records; ++record) {
    require_same_directions(inputs, targets, record);
  }
  for (int64_t record = 0; record < records; ++record) {
    if (const auto difference = inputs.grid_difference(record, targets)) {
      notes.push_back("warning: inputs and targets are paired by index, but " + *difference);
      break;
    }
  }
}

}  // namespace vitpar::fields
