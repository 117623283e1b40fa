#pragma once

// Typed access to the keys of GPT-NeoX's files. Each option that is set records its key's location.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "io/files.h"
#include "schema.h"
#include "sources.h"

namespace vitpar::config {

class NeoxReader {
 protected:
  using Choices = std::map<std::string, std::string>;

  explicit NeoxReader(const Settings& above) : above_(above), layer_{.program = above.program} {}

  // The settings so far, with the overrides applied, since NeoX derives some values from others.
  Settings in_effect() const {
    Settings settings = above_;
    fill_in(settings, layer_);
    return settings;
  }

  void set(const std::string& option, const std::string& key, std::vector<std::string> words) {
    const bool given = keys_.contains(key);
    take({option, option, std::move(words), given ? keys_[key].place : "GPT-NeoX's default"},
         layer_, given ? Origin::user : Origin::preset);
  }
  template <typename Value>
  void set(const std::string& option, const std::string& key, const Value& value) {
    set(option, key, std::vector{fmt::format("{}", value)});
  }

  // The first of `keys` that the files have, as the origin of a value that several keys affect.
  std::string first_given(const std::vector<std::string>& keys) const {
    const auto found =
        std::ranges::find_if(keys, [&](const std::string& key) { return keys_.contains(key); });
    return found == keys.end() ? "" : *found;
  }

  void copy(const std::string& option, const std::string& key, bool applies = true) {
    if (keys_.contains(key) && applies) {
      set(option, key, keys_[key].words);
    } else if (keys_.contains(key)) {
      layer_.ignored.push_back(keys_[key].typed);
    }
  }

  void expect(bool holds, const std::string& key, const std::string& what) {
    const Entry& entry = keys_.at(key);
    require(holds, entry.at_place(fmt::format("{} is {}, but vitpar takes {}", entry.typed,
                                              fmt::join(entry.words, " "), what)));
  }

  const std::string& only_word(const std::string& key) {
    expect(keys_[key].words.size() == 1, key, "one value");
    return keys_[key].words[0];
  }

  bool is_on(const std::string& key, bool otherwise = false) {
    if (!keys_.contains(key)) {
      return otherwise;
    }
    expect(read_switch(only_word(key)).has_value(), key, "true or false");
    return *read_switch(keys_[key].words[0]);
  }

  double number(const std::string& key, double otherwise, bool whole = true) {
    if (!keys_.contains(key)) {
      return otherwise;
    }
    const double value = read_number(only_word(key)).value_or(-1);
    expect(value >= 0 && value <= kLargestSize && (!whole || value == std::floor(value)), key,
           fmt::format("a {}number from 0 to {}", whole ? "whole " : "", kLargestSize));
    return value;
  }

  std::string choose(const std::string& key, const std::string& otherwise, const Choices& choices) {
    if (!keys_.contains(key)) {
      return choices.at(otherwise);
    }
    std::vector<std::string> names;
    for (const auto& [name, meaning] : choices) {
      if (io::lower_case(name) == io::lower_case(only_word(key))) {
        return meaning;
      }
      names.push_back(name);
    }
    expect(false, key, fmt::format("only {}", fmt::join(names, ", ")));
    return "";
  }

  const Settings& above_;
  Settings layer_;
  std::map<std::string, Entry> keys_;
};

}  // namespace vitpar::config
