// Matches names exactly, then by Unicode form or number, then as format 1 checkpoints stored them.

#include "classes.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <optional>

#include "io/json_fields.h"
#include "unicode.h"
#include "vitpar/data/images.h"

namespace vitpar::data {
namespace {

std::optional<uint64_t> class_number(std::string_view name) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  return error == std::errc() && end == name.data() + name.size() ? std::optional(number)
                                                                  : std::nullopt;
}

// One spelling for the names that mean one class, such as "07" and "7".
std::string class_key(const std::string& name) {
  const auto number = class_number(name);
  return number ? std::to_string(*number) : normalised_name(name);
}

// A manifest of format 1 has U+FFFD for bytes that are not UTF-8, as the JSON library writes them.
std::string as_format_1_stored(std::string_view name) {
  std::string bytes;
  while (!name.empty()) {
    uint8_t byte = 0;
    const bool is_spelled_out = name.starts_with("\\x") && name.size() >= 4 &&
                                std::from_chars(&name[2], &name[3] + 1, byte, 16).ptr != &name[2] &&
                                byte >= 0x80;
    bytes += is_spelled_out ? static_cast<char>(byte) : name[0];
    name.remove_prefix(is_spelled_out ? 4 : 1);
  }
  return nlohmann::json::parse(io::dump_json(nlohmann::json(bytes))).get<std::string>();
}

}  // namespace

std::string normalised_name(std::string_view name) {
  std::string text;
  for (size_t at = 0; (at = find_invalid_utf8(name)) != std::string_view::npos;) {
    text += fmt::format("{}\\x{:02X}", name.substr(0, at), static_cast<uint8_t>(name[at]));
    name.remove_prefix(at + 1);
  }
  return to_nfc(text.append(name));
}

bool are_class_numbers(const std::vector<std::string>& names) {
  return std::ranges::all_of(names,
                             [](const auto& name) { return class_number(name).has_value(); });
}

std::vector<std::string> known_or_numbered(std::vector<std::string> known, int64_t classes,
                                           const std::vector<std::string>& folders) {
  if (known.empty() && are_class_numbers(folders)) {
    for (int64_t i = 0; i < classes; ++i) {
      known.push_back(std::to_string(i));
    }
  }
  return known;
}

void sort_classes(std::vector<std::string>& names) {
  const bool by_value = are_class_numbers(names);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    return std::pair(by_value ? *class_number(name) : 0, normalised_name(name));
  });
}

std::vector<int64_t> match_by_name(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known) {
  std::map<std::string, std::vector<int64_t>> spelled, meant;
  for (int64_t i = 0; i < std::ssize(known); ++i) {
    spelled[known[i]].push_back(i);
    meant[class_key(known[i])].push_back(i);
  }
  std::vector<int64_t> numbers(names.size(), -1);
  std::map<std::string, std::vector<size_t>> unmatched;
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto exact = spelled.find(names[i]); exact != spelled.end()) {
      numbers[i] = exact->second[0];
    } else if (const auto alike = meant.find(class_key(names[i])); alike != meant.end()) {
      numbers[i] = alike->second[0];
    } else {
      unmatched[as_format_1_stored(names[i])].push_back(i);
    }
  }
  // Names that format 1 stored alike can be told apart by their order, if none is missing.
  for (const auto& [stored, places] : unmatched) {
    const std::vector<int64_t>& classes = spelled[stored];
    for (size_t i = 0; classes.size() == places.size() && i < places.size(); ++i) {
      numbers[places[i]] = classes[i];
    }
  }
  return numbers;
}

std::vector<int64_t> match_classes(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known, bool may_be_renamed) {
  std::vector<int64_t> numbers = match_by_name(names, known);
  if (std::ranges::any_of(numbers, [](int64_t number) { return number >= 0; })) {
    return numbers;
  }
  if (are_class_numbers(names)) {
    std::vector<int64_t> values;
    for (const std::string& name : names) {
      const uint64_t value = *class_number(name);
      values.push_back(value < known.size() ? static_cast<int64_t>(value) : -1);
    }
    // Folders 1 to 1000 are not the indices of a model's 1000 classes, which start at 0.
    if (std::ranges::count(values, -1) == 0 || std::ranges::count(values, 0) > 0) {
      return values;
    }
  }
  if (may_be_renamed && names.size() == known.size()) {
    std::iota(numbers.begin(), numbers.end(), 0);
  }
  return numbers;
}

}  // namespace vitpar::data
