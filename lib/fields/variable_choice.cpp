// Finds the variables that the user named, or the file's only field, and checks that they can be
// read.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "description.h"
#include "file_survey.h"
#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::fields::stored {
namespace {

std::string list_variables(const std::vector<const Variable*>& variables) {
  constexpr size_t kMostShown = 100;
  std::vector<std::string> lines;
  lines.reserve(kMostShown + 1);
  for (size_t index = 0; index < std::min(variables.size(), kMostShown); ++index) {
    lines.push_back("\n  " + variables[index]->describe());
  }
  if (variables.size() > kMostShown) {
    lines.push_back(fmt::format("\n  and {} more", variables.size() - kMostShown));
  }
  return variables.empty() ? " nothing" : fmt::format("{}", fmt::join(lines, ""));
}

// Returns the variables that are data, and do not merely describe others.
std::vector<const Variable*> data_variables(const Listing& listing) {
  std::set<std::string> helpers{"time", "lat", "latitude", "lon", "longitude"};
  for (const Variable& variable : listing.variables) {
    for (const char* attribute : {"coordinates", "bounds", "climatology", "grid_mapping",
                                  "formula_terms", "cell_measures", "ancillary_variables"}) {
      for (const std::string& word : variable.words(attribute)) {
        helpers.insert(base_name(word));
      }
    }
  }
  std::vector<const Variable*> found;
  for (const Variable& variable : listing.variables) {
    const std::string name = base_name(variable.name);
    if (variable.holds_numbers() && !variable.is_coordinate && !helpers.contains(name) &&
        !name.ends_with("_bnds") && !name.ends_with("_bounds")) {
      found.push_back(&variable);
    }
  }
  return found;
}

void require_readable(const std::string& path, const Variable& variable) {
  // No compression comes near this ratio, so such a shape would only exhaust memory.
  constexpr int64_t kMostValuesPerByte = 1 << 16;
  constexpr int64_t kAlwaysPossible = 1 << 28;
  constexpr int64_t kNeverPossible = int64_t{1} << 50;
  require(variable.problem.empty(), data::printable(variable.name), " in ", path, " ",
          data::printable(variable.problem));
  const std::string holder = fmt::format("{} ({})", path, variable.describe());
  require(variable.holds_numbers(), holder, " must hold integers or floats");
  const int64_t values = capped_product(variable.shape());
  require(values > 0, holder, " is empty");
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path));
  require(values <= kAlwaysPossible ||
              (variable.is_stored_elsewhere ? values < kNeverPossible
                                            : values / kMostValuesPerByte <= bytes),
          holder, " is damaged or was never filled: it has only ", bytes, " bytes");
}

}  // namespace

std::vector<Variable> choose_variables(const std::string& path, const Listing& listing,
                                       const SourceOptions& options) {
  if (listing.variables.size() == 1 && listing.variables[0].name.empty()) {
    require(options.variables.empty(), path, " holds one array without a name (",
            listing.variables[0].describe(), "); leave out ", options.variables_flag);
    return listing.variables;
  }
  std::vector<const Variable*> all;
  all.reserve(listing.variables.size());
  for (const Variable& variable : listing.variables) {
    all.push_back(&variable);
  }
  std::vector<Variable> chosen;
  for (const std::string& name : options.variables) {
    const Variable* found = listing.find_near(name, "");
    if (found == nullptr) {
      throw InputError(fmt::format("{} has no variable '{}' for {}; it holds{}", path, name,
                                   options.variables_flag, list_variables(all)));
    }
    require(std::ranges::count(chosen, found->name, &Variable::name) == 0, options.variables_flag,
            " names ", name, " twice");
    chosen.push_back(*found);
  }
  if (chosen.empty()) {
    std::vector<const Variable*> fields = data_variables(listing);
    std::erase_if(fields, [&](const Variable* variable) {
      const size_t rank = variable->axes.size();
      return options.holds_vectors ? rank < 1 || rank > 2 : rank < 2;
    });
    if (fields.size() != 1) {
      const char* kind = options.holds_vectors ? "vectors" : "fields";
      throw AmbiguousVariables(fmt::format("{} has {} variables of {}; choose with {} among{}",
                                           path, fields.size(), kind, options.variables_flag,
                                           list_variables(fields.empty() ? all : fields)));
    }
    chosen.push_back(*fields[0]);
  }
  for (const Variable& variable : chosen) {
    require_readable(path, variable);
  }
  return chosen;
}

}  // namespace vitpar::fields::stored
