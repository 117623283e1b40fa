#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace vitpar::config {

// The two trainers, and the subcommands of `vitpar` that take flags.
enum class Program : uint8_t {
  gpt,
  vit,
  preprocess,
  inspect,
  convert,
  generate,
  schedule,
  selftest
};

// Where a setting's value came from.
struct Origin {
  enum Kind : uint8_t {
    user,
    preset,          // or another system's default
    adapted_preset,  // the preset's value, changed to suit a flag
    checkpoint,
    derived,  // from other settings, by `pinned`
  };

  Kind kind = user;
  std::string place;  // such as "run.yaml:12"; empty for a flag and for --preset

  bool operator==(const Origin&) const = default;
};

// What was asked for: a member for each entry of options.h, such as `settings.num_layers`.
struct Settings {
  Program program = Program::gpt;

#define VITPAR_TOPIC(title)
#define VITPAR_OPTION(name, type, initial, ...) type name = initial;
#include "vitpar/config/options.h"

  // By option name, such as "num-layers". A member that has no entry here and differs from its
  // default was set in code, and counts as given by the user.
  std::map<std::string, Origin, std::less<>> origins;
  // Flags and keys that tune another system, and lists that a repeat of their flag replaced.
  std::vector<std::string> ignored;

  bool operator==(const Settings&) const = default;
};

}  // namespace vitpar::config
