#pragma once

// The settings of a program, as flags, files and presets have given them.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace vitpar::config {

// The two built-in trainers, the subcommands of `vitpar` that take flags, and a user's own trainer.
enum class Program : uint8_t {
  gpt,
  vit,
  preprocess,
  inspect,
  convert,
  generate,
  predict,
  schedule,
  selftest,
  recipe
};

// The value of an option that a recipe has added.
using OptionValue = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>,
                                 std::vector<double>, std::vector<std::string>>;

struct Schema;

// Where a setting's value came from.
struct Origin {
  enum Kind : uint8_t {
    user,
    preset,          // or another system's default
    adapted_preset,  // the preset's value, changed to suit a flag
    recipe,          // the default of a user's recipe, which gives way as a preset does
    checkpoint,
    derived,  // from other settings, by `pinned`
  };

  Kind kind = user;
  std::string place;  // such as "run.yaml:12"; empty for a flag and for --preset

  bool operator==(const Origin&) const = default;
};

// What was asked for. There is a member for each entry of options.h, such as `settings.num_layers`.
struct Settings {
  Program program = Program::gpt;

#define VITPAR_TOPIC(title)
#define VITPAR_OPTION(name, type, initial, ...) type name = initial;
#include "vitpar/config/options.h"

  // For `Program::recipe`: its options, and the values of those that it has added.
  std::shared_ptr<const Schema> schema;
  std::map<std::string, OptionValue, std::less<>> own;

  // By option name, such as "num-layers". A member that has no entry here and differs from its
  // default was set in code, and counts as given by the user.
  std::map<std::string, Origin, std::less<>> origins;
  // Flags and keys that tune another system, and lists that a repeat of their flag replaced.
  std::vector<std::string> ignored;
  // Whether --auto-layout has filled in the layout's options.
  bool has_chosen_layout = false;

  // Whether the program only plans a run.
  bool is_dry() const { return dry_run || search_layouts; }
  // Until the layout is chosen, its rules wait and the numbers that follow from it mean nothing.
  bool awaits_layout() const { return (auto_layout || search_layouts) && !has_chosen_layout; }

  bool operator==(const Settings&) const = default;
};

}  // namespace vitpar::config
