#pragma once

// The names of classes, and how folders find their class.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vitpar::data {

// A file's name as valid UTF-8 in NFC. A byte that is not UTF-8 is spelled out, as in "caf\xE9".
std::string normalised_name(std::string_view name);

// Into the order of classes: by value if all are numbers, and otherwise by their normalised names.
void sort_classes(std::vector<std::string>& names);

// For each name its place in `known`, or -1.
std::vector<int64_t> match_by_name(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known);

bool are_class_numbers(const std::vector<std::string>& names);

// A model that was trained on arrays has no `known` names. Numbered folders find its classes by
// their numbers.
std::vector<std::string> known_or_numbered(std::vector<std::string> known, int64_t classes,
                                           const std::vector<std::string>& folders);

}  // namespace vitpar::data
