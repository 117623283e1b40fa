// Chooses the family that can express a model. The options' roles say what must be expressed, so an
// architecture option that this file does not know blocks the export unless it has its default.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config_keys.h"
#include "families.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/roles.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"

namespace vitpar::huggingface {
namespace {

bool is_true_anywhere(const std::vector<bool>& marks) {
  return std::find(marks.begin(), marks.end(), true) != marks.end();
}

bool is_true_everywhere(const std::vector<bool>& marks) {
  return std::find(marks.begin(), marks.end(), false) == marks.end();
}

// Whether the export keeps the value of one of rope's options. Every family with rope has a place
// for its scaling.
bool keeps_rope_option(const Family& family, const std::string& name,
                       const config::Settings& settings) {
  if (!config::has_rope(settings)) {
    return true;
  }
  if (name == "no-rope-freq") {
    return family.lists_rotated_layers || is_true_everywhere(config::rotated_layers(settings));
  }
  return name != "rotary-base" && name != "rotary-percent";
}

// The same for the options of a ViT's task. Export folds a regression's standardisation into its
// head. A task that has no family is named alone, without the options that belong to it.
bool keeps_task_option(const std::string& name, const config::Settings& settings) {
  if (name == "task" || name == "head-type") {
    return is_bare_encoder(settings);
  }
  if (name == "pooling") {
    return is_bare_encoder(settings) && settings.pooling != "mean";
  }
  if (name == "lead-time" || name == "input-steps" || name == "forecast-target") {
    return settings.task == "dense";
  }
  return name == "num-targets" || name.starts_with("target-") || is_of_decoder(name);
}

// Whether the export keeps this option's value, or need not keep it, without a key of its own.
bool needs_no_family_key(const Family& family, const std::string& name,
                         const config::Settings& settings) {
  if (name.starts_with("img-") || name == "data-mean" || name == "data-std") {
    return name != "img-d";  // image_size and the image processor hold the other options
  }
  if (name.starts_with("rotary-") || name.find("rope-") != std::string::npos ||
      name.find("yarn-") != std::string::npos) {
    return keeps_rope_option(family, name, settings);
  }
  if (name.starts_with("window-")) {
    const auto windowed = config::windowed_layers(settings);
    return !config::window_of(settings) || !is_true_anywhere(windowed) ||
           (name == "window-size" ? family.windows != Windows::none
                                  : !family.windows_all_layers() || is_true_everywhere(windowed));
  }
  if (name == "moe-layer-freq") {
    return family.lists_dense_layers || is_true_everywhere(config::expert_layers(settings));
  }
  if (name == "moe-ffn-hidden-size") {
    return !family.experts.empty();
  }
  if (name == "kv-channels") {
    return *settings.kv_channels * *settings.num_attention_heads == settings.hidden_size;
  }
  if (name.starts_with("disable-bias-") || name == "add-qkv-bias") {
    return !family.fixed.contains(name);  // a missing bias becomes zeros
  }
  if (name == "num-query-groups") {
    return settings.num_query_groups == settings.num_attention_heads;
  }
  if (name == "ffn-hidden-size") {
    return !family.ratio_key.empty();
  }
  return keeps_task_option(name, settings) || name == "patch-dim" ||  // patch_size holds it
         name == "activation" ||             // every family has its `activation_key`
         name == "group-query-attention" ||  // it only chooses a default
         name == "num-classes" ||            // the head's shape and the labels imply it
         name == "seq-length";               // any length up to the positions will do
}

std::string as_flag_with_value(const std::string& name, const std::vector<std::string>& words) {
  const std::string value = fmt::format("{}", fmt::join(words, " "));
  return value == "false" ? "the lack of --" + name
                          : fmt::format("--{}{}", name, value == "true" ? "" : " " + value);
}

std::vector<std::string> obstacles(const Family& family, const config::Settings& settings) {
  auto values = config::values_of(with_biases_of(family, settings));
  auto defaults = config::values_of({.program = settings.program});
  std::vector<std::string> found;
  for (const auto& name : config::option_names(settings.program, config::Role::architecture)) {
    const auto& own = values[name];
    if (own.empty() || family.key_for(name) != nullptr ||
        needs_no_family_key(family, name, settings)) {
      continue;
    }
    const auto fixed = family.fixed.find(name);
    if (fixed == family.fixed.end() ? own != defaults[name]
                                    : std::ranges::count(fixed->second, own[0]) == 0) {
      const bool is_qkv_bias = name == "disable-bias-attention" && settings.add_qkv_bias;
      found.push_back(is_qkv_bias ? "--add-qkv-bias" : as_flag_with_value(name, own));
    }
  }
  if (family.program == config::Program::vit) {
    std::ranges::move(sizes_beyond(family, settings), std::back_inserter(found));
  }
  if (!family.experts.empty() && settings.num_experts == 1) {
    found.emplace_back("the lack of --num-experts");
  }
  // Llama's config insists on this, even beside a head_dim.
  if (family.model_type == "llama" && *settings.hidden_size % *settings.num_attention_heads != 0) {
    found.emplace_back("a --hidden-size that is no multiple of --num-attention-heads");
  }
  return found;
}

}  // namespace

config::Settings with_biases_of(const Family& family, config::Settings settings) {
  settings.disable_bias_attention |= settings.disable_bias_linear;
  settings.disable_bias_mlp |= settings.disable_bias_linear;
  if (settings.add_qkv_bias && !family.fixed.contains("add-qkv-bias")) {
    settings.disable_bias_attention = settings.disable_bias_linear = false;
  }
  return settings;
}

const Family& family_for(const config::Settings& settings, const Family* source,
                         const Family* unwanted) {
  // Llama can express Qwen 2's biases, but only with zeros for the output projection. GPT-2 and OPT
  // can express many of the same models, and OPT is the one with ReLU.
  const auto distance = [&](const Family& family) {
    return std::tuple(
        family.program != settings.program || &family == unwanted,
        !is_bare_encoder(settings) && (settings.task == "mae") == family.decoder.empty(),
        (settings.num_experts > 1) == family.experts.empty(), obstacles(family, settings).size(),
        &family != source, settings.add_qkv_bias != family.fixed.contains("add-qkv-bias"),
        family.usual_activation != settings.activation);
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
