// Reads and writes settings by the names of their options.

#include "vitpar/config/values.h"

#include "schema.h"

namespace vitpar::config {

Values values_of(const Settings& settings) {
  Values values;
  for (const Option& option : options_of(settings)) {
    if (auto words = option.words(settings); option.is_for(settings.program) && !words.empty()) {
      values[option.name] = std::move(words);
    }
  }
  return values;
}

Settings blank_like(const Settings& settings) {
  Settings blank{.program = settings.program, .schema = settings.schema};
  for (size_t i = 0; settings.schema && i < settings.schema->program.options.size(); ++i) {
    const OwnOption& option = settings.schema->program.options[i];
    blank.own[option.name] = option.initial;
  }
  return blank;
}

std::string stored_name(const Settings& settings) {
  if (settings.schema) {
    return settings.schema->program.name;
  }
  return settings.program == Program::vit ? "vit" : "gpt";
}

bool has_option(const Settings& settings, const std::string& name) {
  const Option* option = find_option(name, options_of(settings));
  return option != nullptr && option->is_for(settings.program) && !settings.own.contains(name);
}

Settings settings_from(Settings blank, const Values& values) {
  Settings settings = std::move(blank);
  for (const auto& [name, words] : values) {
    if (const Option* option = find_option(name, options_of(settings));
        option != nullptr && words != std::vector<std::string>{""}) {
      option->assign(settings, words);
    }
  }
  return settings;
}

void set_value(Settings& settings, const std::string& name, const std::vector<std::string>& words,
               const Origin& origin) {
  const Option& option = option_named(name, settings);
  option.assign(settings, words);
  settings.origins[option.name] = origin;
}

bool is_given(const Settings& settings, const std::string& name) {
  return settings.origins.contains(name) ||
         !option_named(name, settings).has_default_value(settings);
}

bool is_from_user(const Settings& settings, const std::string& name) {
  return option_named(name, settings).is_from_user(settings);
}

bool is_from_preset(const Settings& settings, const std::string& name) {
  return option_named(name, settings).is_from_preset(settings);
}

bool is_from_checkpoint(const Settings& settings, const std::string& name) {
  return option_named(name, settings).origin(settings).kind == Origin::checkpoint;
}

}  // namespace vitpar::config
