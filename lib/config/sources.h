#pragma once

// Each source of settings makes a layer: a `Settings` whose `origins` say what it has set.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// No more are listed, and a file is not searched for many more.
inline constexpr size_t kMostProblems = 20;

// A flag or a key, with its value.
struct Entry {
  std::string typed;               // such as "--num-layers" or "fp16.loss_scale"
  std::string name;                // with dashes between its words only
  std::vector<std::string> words;  // none if the value is missing
  std::string place;               // such as "run.yaml:12"; empty for a flag
  bool is_null = false;            // whether it says null, as programs write for "not set"

  std::string at_place(std::string_view message) const {
    return (place.empty() ? "" : place + ": ") + std::string(message);
  }
};

// YAML or JSON. A nested key is joined to its parents' by dots, and nested lists are flattened.
std::vector<Entry> read_entries(const std::string& path);
std::vector<Entry> parse_entries(const std::string& text, const std::string& path);

// Keeps the first of each name. A repeat with another value is a problem.
std::vector<Entry> without_repeats(const std::vector<Entry>& entries,
                                   std::vector<std::string>& problems);

// The entry under the name of one of the layer's options. Nothing if it only tunes Megatron-LM,
// which the layer then notes. Throws if it is unknown or unsupported.
std::optional<Entry> in_own_terms(Entry entry, Settings& layer);

// The few names that `typed` may misspell or abbreviate; none unless one is plausible.
std::vector<std::string> nearest_names(std::string_view typed,
                                       const std::vector<std::string>& names);

// Refuses a URL, and what a shell or a slip has left in the option's paths, unless they exist.
void require_plain_paths(const Settings& settings, std::string_view name);

// Sets the option that the entry names.
void take(const Entry& entry, Settings& layer, Origin::Kind kind = Origin::user);

// Adds what `lower` has set, unless `settings` say the same in one way or another.
void fill_in(Settings& settings, const Settings& lower);

// The layers of the files that `above` names.
Settings read_config(const Settings& above, std::vector<std::string>& problems);
Settings read_neox_config(const Settings& above, std::vector<std::string>& problems);

bool is_neox_key(std::string_view name);

}  // namespace vitpar::config
