// Looks names up in the tables of other systems' flags and keys.

#include "foreign.h"

#include <fmt/format.h>

#include <algorithm>

#include "schema.h"

namespace vitpar::config {
namespace {

struct ForeignPattern {
  const ForeignNames* group = nullptr;
  std::string_view name;
  std::string_view harmless;

  bool is_prefix() const { return name.ends_with('-') || name.ends_with('.'); }
  bool matches(std::string_view typed) const {
    return is_prefix() ? typed.starts_with(name) : typed == name;
  }
};

std::vector<ForeignPattern> patterns_of(const ForeignTable& table) {
  std::vector<ForeignPattern> patterns;
  for (const ForeignNames& group : table) {
    for (size_t start = 0; start < group.names.size();) {
      const size_t end = std::min(group.names.find(' ', start), group.names.size());
      const std::string_view word = group.names.substr(start, end - start);
      const size_t equals = word.find('=');
      patterns.push_back({&group, word.substr(0, equals),
                          equals == std::string_view::npos ? "" : word.substr(equals + 1)});
      start = end + 1;
    }
  }
  return patterns;
}

// The result has no group if nothing matches.
ForeignPattern longest_match(const ForeignTable& table, std::string_view name) {
  ForeignPattern best;
  for (const ForeignPattern& pattern : patterns_of(table)) {
    if (pattern.matches(name) && pattern.name.size() > best.name.size()) {
      best = pattern;
    }
  }
  // Megatron-LM turns many a switch off by either of these prefixes.
  if (best.group == nullptr && name.starts_with("disable-")) {
    return longest_match(table, fmt::format("no{}", name.substr(name.find('-'))));
  }
  return best;
}

}  // namespace

bool is_turned_off(const Entry& entry) {
  return entry.is_null || (entry.words.size() == 1 && read_switch(entry.words[0]) == false &&
                           !read_number(entry.words[0]));
}

bool has_name(const ForeignTable& table, std::string_view name) {
  return longest_match(table, name).group != nullptr;
}

std::vector<std::string> whole_names(const ForeignTable& table) {
  std::vector<std::string> names;
  for (const ForeignPattern& pattern : patterns_of(table)) {
    if (!pattern.is_prefix()) {
      names.emplace_back(pattern.name);
    }
  }
  return names;
}

bool ignore_or_refuse(const ForeignTable& table, const Entry& entry, Settings& layer) {
  const ForeignPattern match = longest_match(table, entry.name);
  if (match.group == nullptr) {
    return false;
  }
  const bool is_refused = !match.group->feature.empty() || !match.group->advice.empty();
  const bool is_harmless = !match.harmless.empty() && entry.words.size() == 1 &&
                           is_same_value(entry.words[0], match.harmless);
  if (is_refused && !is_harmless && !is_turned_off(entry)) {
    refuse_for(entry.at_place(entry.typed), match.group->feature, match.group->advice);
  }
  layer.ignored.push_back(entry.typed);
  return true;
}

void refuse_for(std::string_view what, std::string_view feature, std::string_view advice) {
  throw InputError(fmt::format("{} is not supported{}{}{}{}", what,
                               feature.empty() ? "" : ": vitpar has no ", feature,
                               advice.empty() ? "" : "; ", advice));
}

}  // namespace vitpar::config
