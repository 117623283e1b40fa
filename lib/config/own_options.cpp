// Builds the schema of a user's trainer from the built-in options and the recipe's own.

#include "vitpar/config/own_options.h"

#include <algorithm>
#include <set>

#include "schema.h"

namespace vitpar::config {
namespace {

// The option points into `own`.
Option option_of(const OwnOption& own, Program program) {
  Option option{
      .name = own.name,
      .topic = "Recipe",
      // The trainer cannot know which of them change a score, so an evaluation takes them.
      .role = own.role == Role::recipe ? Role(own.role).of_score() : Role(own.role),
      .programs = 1U << static_cast<int>(program),
      .values =
          {own.least, own.most, false, false, {own.choices.begin(), own.choices.end()}, "TEXT"},
      .help = own.help};
  std::visit(
      [&]<typename T>(const T& initial) { option.field = Field<T>{nullptr, own.name, initial}; },
      own.initial);
  return option;
}

}  // namespace

Settings blank_settings(const OwnProgram& program) {
  const std::set<std::string> built_in{"gpt", "GPT", "vit", "ViT"};
  const bool is_built_in = built_in.contains(program.name);
  if (is_built_in && program.base != Program::recipe && program.options.empty() &&
      program.defaults.empty()) {
    return {.program = program.base};
  }
  require(!program.name.empty() && !is_built_in,
          "a recipe needs a name of its own, by which its checkpoints know it");
  const auto schema = std::make_shared<Schema>(program);
  const OwnProgram& kept = schema->program;
  schema->info = {kept.base, kept.name, kept.about, "[FLAG...]", "--nproc 2"};
  Settings settings{.program = kept.base, .schema = schema};
  for (const OwnOption& own : kept.options) {
    require(!own.name.empty() &&
                own.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") ==
                    std::string::npos &&
                own.name[0] >= 'a',
            "the recipe's option '", own.name,
            "' must be named in lower case with dashes, such as noise-level");
    require(settings.own.emplace(own.name, own.initial).second, "the recipe has the option ",
            own.name, " twice");
    schema->options.push_back(option_of(own, kept.base));
  }
  for (Option option : all_options()) {
    if (kept.takes_transformer_options && (option.programs & kOwnTransformerBit) != 0) {
      option.programs |= 1U << static_cast<int>(Program::recipe);
    }
    if (!settings.own.contains(option.name)) {
      schema->options.push_back(option);
    } else {
      require(!option.is_listed_for(kept.base), "the recipe's option ", option.name,
              " is one of the trainer's; read that from the settings, or choose another name");
    }
  }
  return settings;
}

}  // namespace vitpar::config
