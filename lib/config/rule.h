#pragma once

// Validation rules: functions that check the settings and describe each problem that they find.

#include <fmt/format.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "schema.h"
#include "vitpar/config/command.h"
#include "vitpar/config/resolve.h"

namespace vitpar::config {

// The settings that a rule reads, and the list to which it adds problems.
struct Check {
  const Settings& settings;
  const Resolved& resolved;
  std::vector<std::string> problems;

  bool is_gpt() const { return settings.program == Program::gpt; }
  bool is_set(std::string_view name) const { return option_named(name).is_set(settings); }
  // Whether the user has given the option a value other than its default.
  bool is_changed(std::string_view name) const {
    const Option& option = option_named(name);
    return option.is_from_user(settings) && !option.has_default_value(settings);
  }

  // Such as "--hidden-size 128 (from the preset)".
  std::string flag(std::string_view name) const { return as_flag(settings, name); }
  // Advice on removing a setting, to suit where it came from. `or_drop` is empty if there is none.
  std::string or_drop(std::string_view name) const;
  std::string way_to_keep_one(const std::vector<std::string_view>& names) const;

  template <typename... Args>
  void fail(fmt::format_string<Args...> message, Args&&... args) {
    problems.push_back(fmt::format(message, std::forward<Args>(args)...));
  }
};

// For messages: "the nearest that work are 4 and 8", and "1, 2, 3, 6".
std::string nearest_multiples(int64_t value, int64_t step);
std::string divisors_of(int64_t value);

struct Rule {
  std::string_view name;
  void (*apply)(Check&);
};
#define VITPAR_RULE(name) \
  Rule { #name, name }
// A rule that is skipped under --skip-train.
#define VITPAR_TRAINING_RULE(name) \
  Rule { #name, while_training<name> }

template <void (*apply)(Check&)>
void while_training(Check& c) {
  if (!c.settings.skip_train) {
    apply(c);
  }
}

// The rules for the run, for its schedules, for the model, for its experts, for a ViT's task, and
// for how the ranks share the model and the batch.
std::span<const Rule> run_rules();
std::span<const Rule> schedule_rules();
std::span<const Rule> model_rules();
std::span<const Rule> expert_rules();
std::span<const Rule> task_rules();
std::span<const Rule> layout_rules();

}  // namespace vitpar::config
