#pragma once

// Tables of other systems' flags and keys that set no option: what to say of each, and the look-up.

#include <string>
#include <string_view>
#include <vector>

#include "sources.h"

namespace vitpar::config {

// A group with neither a feature nor advice has no effect on a run's result. Any other is refused.
struct ForeignNames {
  // Separated by spaces. A name that ends in a dash or a dot stands for all that start with it, and
  // the longest match in a table wins. NAME=VALUE gives a value that leaves the feature off, as
  // false and null always do.
  std::string_view names;
  std::string_view feature;  // what vitpar lacks, in the words of docs/migrating.md
  std::string_view advice;
};

using ForeignTable = std::vector<ForeignNames>;

// Whether the entry is null, or a switch that is turned off. 0 may be a value that matters.
bool is_turned_off(const Entry& entry);

bool has_name(const ForeignTable& table, std::string_view name);
std::vector<std::string> whole_names(const ForeignTable& table);  // without the prefixes

// Notes in `layer` that the entry has no effect, or refuses it. Returns false if the table does not
// have it.
bool ignore_or_refuse(const ForeignTable& table, const Entry& entry, Settings& layer);

// Throws an InputError that says that `what` needs `feature`, or else only gives the advice.
[[noreturn]] void refuse_for(std::string_view what, std::string_view feature,
                             std::string_view advice = "");

}  // namespace vitpar::config
