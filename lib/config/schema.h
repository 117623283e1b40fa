#pragma once

// The options at run time: their types, the values that they accept and the programs that have
// them.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "vitpar/config/own_options.h"
#include "vitpar/config/roles.h"
#include "vitpar/config/settings.h"
#include "vitpar/core/error.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::config {

// The values that an option accepts.
struct Accepted {
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  double low = -kUnbounded;
  double high = kUnbounded;
  bool excludes_low = false;
  bool excludes_high = false;
  std::vector<std::string_view> choices;
  std::string_view placeholder;  // stands for free text in --help
  bool adds_up = false;          // a repeat of the flag adds to the list, and does not replace it
  bool is_path = false;

  Accepted up_to(double limit) const {
    return {.low = low, .high = limit, .excludes_low = excludes_low};
  }
  Accepted below(double limit) const {
    return {.low = low, .high = limit, .excludes_low = excludes_low, .excludes_high = true};
  }
};

// Whole numbers with no upper bound of their own stop here, so that a product of two cannot
// overflow.
inline constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

// Stages x microbatches.
inline constexpr int kMostScheduleForwards = 1 << 20;

inline Accepted at_least(double low) { return {.low = low}; }
inline Accepted above(double low) { return {.low = low, .excludes_low = true}; }
inline Accepted between(double low, double high) { return {.low = low, .high = high}; }
inline Accepted one_of(std::vector<std::string_view> words) {
  return {.choices = std::move(words)};
}
inline Accepted text(std::string_view placeholder) { return {.placeholder = placeholder}; }
inline Accepted path(std::string_view placeholder) {
  return {.placeholder = placeholder, .is_path = true};
}
// Dropping a file of settings or of input is never what a repeat means.
inline Accepted sources(std::string_view placeholder) {
  return {.placeholder = placeholder, .adds_up = true, .is_path = true};
}

inline Accepted schedule_kinds() {
  Accepted kinds;
  for (const schedule::Kind kind : schedule::all_kinds) {
    kinds.choices.push_back(schedule::name_of(kind));
  }
  return kinds;
}

// What is to be said of a program, beside its options.
struct ProgramInfo {
  Program program;
  std::string_view name;
  std::string_view about;
  std::string_view usage;
  std::string_view example;
};

const std::vector<ProgramInfo>& all_programs();
inline const ProgramInfo& info_of(Program program) {
  return all_programs()[static_cast<size_t>(program)];
}
inline std::string_view program_name(Program program) { return info_of(program).name; }

// In `Option::programs`: a recipe has the option if it takes the transformer's.
inline constexpr unsigned kOwnTransformerBit = 1U << 31;

// Where `Settings` keep an option's value: in a member, or else under a key of `own`.
template <typename T>
struct Field {
  T Settings::* member = nullptr;
  std::string key;
  T initial{};

  auto& of(auto& settings) const {
    if constexpr (!requires { initial.has_value(); }) {
      if (member == nullptr) {
        return std::get<T>(settings.own.at(key));
      }
    }
    return settings.*member;
  }
};

// An entry of vitpar/config/options.h, or an option that a recipe has added.
struct Option {
  template <typename... Types>
  using FieldOf = std::variant<Field<Types>...>;

  std::string name;  // with dashes, such as "num-layers"
  std::string_view topic;
  Role role;
  unsigned programs = 0;  // a bit for each
  Accepted values;
  std::string_view help;
  FieldOf<bool, int64_t, double, std::string, std::optional<int64_t>, std::optional<double>,
          std::optional<std::string>, std::vector<int64_t>, std::vector<double>,
          std::vector<std::string>>
      field;

  bool is_listed_for(Program program) const {
    return (programs >> static_cast<int>(program) & 1U) != 0;
  }
  // `vitpar inspect` also takes a run's own flags, to find its samples.
  bool is_for(Program program) const {
    return is_listed_for(program) || (program == Program::inspect && is_listed_for(Program::gpt)) ||
           ((program == Program::inspect || program == Program::predict) &&
            is_listed_for(Program::vit));
  }
  std::vector<std::string_view> program_names() const;
  bool is_switch() const;
  bool is_list() const;
  bool is_text() const;
  bool is_path() const { return values.is_path; }
  std::string placeholder() const;  // such as "N", "cls|mean" or "PATH..."
  std::string range() const;        // such as "at least 0 and below 1"; empty for any value

  // Sets the member from text: one word, or any number for a list. These two throw an InputError
  // that names the option.
  void assign(Settings& settings, const std::vector<std::string>& words) const;
  void validate(const Settings& settings) const;
  void copy(const Settings& from, Settings& to) const;  // with its origin

  std::vector<std::string> words(const Settings& settings) const;
  std::string value(const Settings& settings) const;  // as one would type it; empty if unset
  bool has_default_value(const Settings& settings) const;
  // Whether anybody chose a value. A switch that was turned off does not count.
  bool is_set(const Settings& settings) const;
  Origin origin(const Settings& settings) const;
  bool is_from_preset(const Settings& settings) const {
    return origin(settings).kind == Origin::preset || origin(settings).kind == Origin::recipe ||
           origin(settings).kind == Origin::adapted_preset;
  }
  bool is_from_user(const Settings& settings) const {
    return is_set(settings) && origin(settings).kind == Origin::user;
  }
};

// Values as people type them, such as 1_000, 1e6 and True. Nothing if the word is none.
std::optional<double> read_number(std::string_view word);
std::optional<bool> read_switch(std::string_view word);

struct Schema {
  OwnProgram program;
  ProgramInfo info;             // points into `program`
  std::vector<Option> options;  // the program's own, and the built-in ones with other names
};

const std::vector<Option>& all_options();  // the built-in ones

inline const std::vector<Option>& options_of(const Settings& settings) {
  return settings.schema ? settings.schema->options : all_options();
}
inline const ProgramInfo& info_of(const Settings& settings) {
  return settings.schema ? settings.schema->info : info_of(settings.program);
}

// The first returns null for an unknown name, and the others throw.
const Option* find_option(std::string_view name,
                          const std::vector<Option>& options = all_options());
const Option& option_named(std::string_view name,
                           const std::vector<Option>& options = all_options());
inline const Option& option_named(std::string_view name, const Settings& settings) {
  return option_named(name, options_of(settings));
}

// Groups of options that say the same thing in different ways. At most one of a group may be set,
// and a preset's or a file's choice gives way to one that overrides it.
const std::vector<std::vector<std::string_view>>& alternatives();

// Runs `work`, and adds the InputError that it throws, if any, to `problems`.
template <typename Work>
void collect_problem(std::vector<std::string>& problems, Work work) {
  try {
    work();
  } catch (const InputError& error) {
    problems.emplace_back(error.what());
  }
}

// Throws one InputError for all of `problems`, if there are any.
void throw_if_any(const std::vector<std::string>& problems);

}  // namespace vitpar::config
