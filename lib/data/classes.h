#pragma once

// Class names, and how folder names are matched to a model's classes.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vitpar::data {

// A file's name as valid UTF-8 in NFC. A byte that is not UTF-8 is spelled out, as in "caf\xE9".
std::string normalised_name(std::string_view name);

// Sorts into label order: by value if all names are numbers, and otherwise by normalised name.
void sort_classes(std::vector<std::string>& names);

// Returns each name's index in `known`, or -1.
std::vector<int64_t> match_by_name(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known);

bool are_class_numbers(const std::vector<std::string>& names);

// Returns `known`, unless it is empty, as for a model trained on arrays, and all the folder names
// are numbers. The classes are then named "0", "1" and so on.
std::vector<std::string> known_or_numbered(std::vector<std::string> known, int64_t classes,
                                           const std::vector<std::string>& folders);

}  // namespace vitpar::data
