// Chooses the family that can express a model. The options' roles say what must be expressed, so an
// architecture option that this file does not know blocks the export unless it has its default.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "families.h"
#include "vitpar/config/roles.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"

namespace vitpar::huggingface {
namespace {

// Whether the export keeps this option's value, or need not keep it, without a config key.
bool needs_no_family_key(const std::string& name, const config::Settings& settings) {
  if (name.starts_with("img-") || name == "data-mean" || name == "data-std") {
    return name != "img-d";  // image_size and the image processor hold the other options
  }
  if (name.starts_with("rotary-")) {
    return settings.position_embedding_type != "rope";
  }
  if (name == "num-query-groups") {
    return settings.num_query_groups == settings.num_attention_heads;
  }
  return name.starts_with("disable-bias-") ||  // a missing bias becomes zeros
         name == "activation" ||               // every family has its `activation_key`
         name == "group-query-attention" ||    // it only chooses a default
         name == "num-classes" ||              // the head's shape and the labels imply it
         name == "seq-length";                 // any length up to the positions will do
}

std::string as_flag_with_value(const std::string& name, const std::vector<std::string>& words) {
  const std::string value = fmt::format("{}", fmt::join(words, " "));
  return value == "false" ? "the lack of --" + name
                          : fmt::format("--{}{}", name, value == "true" ? "" : " " + value);
}

std::vector<std::string> obstacles(const Family& family, const config::Settings& settings) {
  auto values = config::values_of(settings);
  auto defaults = config::values_of({.program = settings.program});
  std::vector<std::string> found;
  for (const auto& name : config::option_names(settings.program, config::Role::architecture)) {
    const auto& own = values[name];
    if (own.empty() || family.key_for(name) != nullptr || needs_no_family_key(name, settings)) {
      continue;
    }
    const auto fixed = family.fixed.find(name);
    if (fixed == family.fixed.end() ? own != defaults[name]
                                    : std::ranges::count(fixed->second, own[0]) == 0) {
      found.push_back(as_flag_with_value(name, own));
    }
  }
  return found;
}

}  // namespace

const Family& family_for(const config::Settings& settings, const Family* source) {
  // GPT-2 and OPT can express many of the same models. OPT is the one with ReLU.
  const auto distance = [&](const Family& family) {
    return std::tuple(family.program != settings.program, obstacles(family, settings).size(),
                      &family != source, family.usual_activation != settings.activation);
  };
  const Family& nearest = *std::ranges::min_element(all_families(), {}, distance);
  require(nearest.program == settings.program, "this program has no model");
  const auto found = obstacles(nearest, settings);
  require(found.empty(), fmt::format("this model fits no Hugging Face family. The nearest is {}, "
                                     "but for {}. --to safetensors takes any model",
                                     nearest.name, fmt::join(found, " and ")));
  return nearest;
}

std::vector<std::string> recipe_left_out(const Family& family, const config::Settings& settings) {
  auto ours = config::values_of(settings);
  auto back = config::values_of(settings_from(family, config_from(family, settings)));
  std::vector<std::string> lost;
  for (const auto& name : config::option_names(settings.program, config::Role::recipe)) {
    if (config::role_of(name).on_finetune != config::Carry::dropped && ours[name] != back[name]) {
      lost.push_back(as_flag_with_value(name, ours[name]));
    }
  }
  return lost;
}

}  // namespace vitpar::huggingface
