#include "vitpar/config/values.h"

#include "schema.h"

namespace vitpar::config {

Values values_of(const Settings& settings) {
  Values values;
  for (const Option& option : all_options()) {
    if (auto words = option.words(settings); option.is_for(settings.program) && !words.empty()) {
      values[option.name] = std::move(words);
    }
  }
  return values;
}

Settings settings_from(Program program, const Values& values) {
  Settings settings{.program = program};
  for (const auto& [name, words] : values) {
    if (const Option* option = find_option(name);
        option != nullptr && words != std::vector<std::string>{""}) {
      option->assign(settings, words);
    }
  }
  return settings;
}

void set_value(Settings& settings, const std::string& name, const std::vector<std::string>& words,
               const Origin& origin) {
  const Option& option = option_named(name);
  option.assign(settings, words);
  settings.origins[option.name] = origin;
}

bool is_given(const Settings& settings, const std::string& name) {
  return settings.origins.contains(name) || !option_named(name).has_default_value(settings);
}

bool is_from_user(const Settings& settings, const std::string& name) {
  return option_named(name).is_from_user(settings);
}

bool is_from_preset(const Settings& settings, const std::string& name) {
  return option_named(name).is_from_preset(settings);
}

bool is_from_checkpoint(const Settings& settings, const std::string& name) {
  return option_named(name).origin(settings).kind == Origin::checkpoint;
}

}  // namespace vitpar::config
