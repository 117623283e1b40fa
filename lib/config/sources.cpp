// Reads --config files into a layer of settings, and merges layers by precedence.

#include "sources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "megatron.h"
#include "schema.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

bool is_overridden(const Option& option, const Settings& above) {
  const auto is_set = [&](std::string_view name) { return option_named(name).is_set(above); };
  // A run's config file may be reused to train or evaluate on other data.
  const bool is_held_out = option.name == "valid-data-path" || option.name == "test-data-path";
  const bool is_all_data = option.name == "data-path" || option.name == "mock-data";
  return above.origins.contains(option.name) ||
         (is_held_out && (is_set("data-path") || is_set("mock-data"))) ||
         (is_all_data && above.skip_train &&
          (is_set("valid-data-path") || is_set("test-data-path"))) ||
         std::ranges::any_of(alternatives(), [&](const auto& group) {
           return std::ranges::count(group, option.name) > 0 && std::ranges::any_of(group, is_set);
         });
}

void require_not_neox(const std::string& path, const std::vector<Entry>& entries) {
  std::vector<std::string> keys;
  for (const Entry& entry : entries) {
    if (keys.size() < 2 && find_option(entry.name) == nullptr && is_neox_key(entry.name) &&
        !megatron::has_flag(entry.name)) {
      keys.push_back(entry.typed);
    }
  }
  // A single GPT-NeoX key may just be a misspelling.
  if (keys.size() > 1) {
    throw InputError(fmt::format(
        "{} has GPT-NeoX's keys, such as {} and {}; give it to pretrain_gpt's --neox-config", path,
        keys[0], keys[1]));
  }
}

}  // namespace

bool is_same_value(std::string_view a, std::string_view b) {
  return a == b || (read_number(a) && read_number(a) == read_number(b)) ||
         (read_switch(a) && read_switch(a) == read_switch(b));
}

std::vector<Entry> without_repeats(const std::vector<Entry>& entries,
                                   std::vector<std::string>& problems) {
  std::vector<Entry> kept;
  std::map<std::string, const Entry*> seen;
  for (const Entry& entry : entries) {
    const auto [known, is_new] = seen.emplace(entry.name, &entry);
    const Entry& first = *known->second;
    if (is_new) {
      kept.push_back(entry);
    } else if (problems.size() <= kMostProblems &&
               !std::ranges::equal(first.words, entry.words, is_same_value)) {
      problems.push_back(fmt::format("{} is {} at {} and {} at {}; keep one", entry.typed,
                                     fmt::join(first.words, " "), first.place,
                                     fmt::join(entry.words, " "), entry.place));
    }
  }
  return kept;
}

void take(const Entry& entry, Settings& layer, Origin::Kind kind) {
  const Option& option = option_named(entry.name, layer);
  auto words = entry.words;
  if (option.name == "split" && words.size() > 1) {
    words = {fmt::format("{}", fmt::join(words, ","))};
  } else if (option.is_list() && !option.is_text() && words.size() == 1) {
    std::istringstream numbers(words[0]);  // as on a command line
    words.assign(std::istream_iterator<std::string>(numbers), {});
  }
  try {
    if (!option.is_list() || !words.empty()) {
      option.assign(layer, words);
    }
  } catch (const InputError& error) {
    throw InputError(entry.at_place(error.what()));
  }
  layer.origins[option.name] = {kind, entry.place};
}

void fill_in(Settings& settings, const Settings& lower) {
  const Settings above = settings;
  for (const auto& [name, origin] : lower.origins) {
    if (const Option& option = option_named(name, lower); !is_overridden(option, above)) {
      option.copy(lower, settings);
    }
  }
  settings.ignored.insert(settings.ignored.end(), lower.ignored.begin(), lower.ignored.end());
}

Settings read_config(const Settings& above, std::vector<std::string>& problems) {
  Settings layer = blank_like(above);
  std::vector<Entry> own;
  for (const std::string& path : above.config) {
    collect_problem(problems, [&] {
      const auto entries = read_entries(path);
      if (above.program != Program::recipe) {
        require_not_neox(path, entries);
      }
      if (entries.empty()) {
        layer.ignored.push_back(path + " (it has no settings)");
      }
      for (const Entry& entry : entries) {
        if (problems.size() > kMostProblems) {
          break;
        }
        collect_problem(problems, [&] {
          require(entry.name != "config" || entry.words.empty(),
                  entry.at_place("a file cannot include another; give both to --config"));
          require(entry.words != std::vector<std::string>{"None"},
                  entry.at_place(entry.typed + " is None; write null, or leave the key out"));
          if (const auto known = in_own_terms(entry, layer); !entry.is_null) {
            own.insert(own.end(), known.begin(), known.end());
          }
        });
      }
    });
  }
  for (const Entry& entry : without_repeats(own, problems)) {
    collect_problem(problems, [&] { take(entry, layer); });
  }
  return layer;
}

}  // namespace vitpar::config
