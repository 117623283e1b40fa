// Converts between a config.json's description of rope and vitpar's settings.

#include <fmt/format.h>

#include <cmath>

#include "config_keys.h"
#include "io/json_fields.h"
#include "vitpar/config/patterns.h"
#include "vitpar/core/error.h"

namespace vitpar::huggingface {
namespace {

constexpr const char* kOriginalLength = "original_max_position_embeddings";

// The object that describes rope. A rope_scaling that is not empty replaces all of rope_parameters.
struct RopeObject {
  explicit RopeObject(const nlohmann::json& config)
      : name(config_value(config, "rope_scaling").empty() ? "rope_parameters" : "rope_scaling"),
        keys(config_value(config, name, nlohmann::json::object())) {
    require(keys.is_object() && std::ranges::none_of(keys, &nlohmann::json::is_object), name,
            " is ", io::json_excerpt(keys), ", and must be one object for all layers");
  }

  void take(const std::string& key, const std::string& option, config::Settings& settings,
            const nlohmann::json& absent = {}) const {
    take_config_number(fmt::format("the {} of {}", key, name), config_value(keys, key, absent),
                       option, settings);
  }

  // For the keys where transformers takes 0 for absent.
  double number_or_zero(const std::string& key) const {
    const auto value = config_value(keys, key, 0);
    require(value.is_number(), "the ", key, " of ", name, " is ", io::json_excerpt(value),
            ", and must be a number");
    return value;
  }

  std::string name;
  nlohmann::json keys;
};

// A key outside the object overrides the one inside.
void take_original_length(const RopeObject& rope, const nlohmann::json& config,
                          const std::string& option, config::Settings& settings) {
  if (const auto outer = config_value(config, kOriginalLength); !outer.is_null()) {
    take_config_number(kOriginalLength, outer, option, settings);
  } else {
    rope.take(kOriginalLength, option, settings, *settings.max_position_embeddings);
  }
}

void take_yarn(const RopeObject& rope, const nlohmann::json& config, config::Settings& settings) {
  settings.position_embedding_type = "yarn";
  take_original_length(rope, config, "yarn-original-max-position-embeddings", settings);
  // A factor that is null, but not one that is absent, follows from the two lengths.
  const nlohmann::json ratio = static_cast<double>(*settings.max_position_embeddings) /
                               static_cast<double>(settings.yarn_original_max_position_embeddings);
  rope.take("factor", "rotary-scaling-factor", settings,
            rope.keys.contains("factor") ? ratio : nlohmann::json());
  for (const auto& [key, option] :
       {std::pair{"beta_fast", "yarn-beta-fast"}, {"beta_slow", "yarn-beta-slow"}}) {
    if (rope.number_or_zero(key) != 0) {
      rope.take(key, option, settings);
    }
  }
  const auto gain = [&](const char* key) {
    return 1 + (0.1 * rope.number_or_zero(key) * std::log(settings.rotary_scaling_factor));
  };
  if (!config_value(rope.keys, "attention_factor").is_null()) {
    rope.take("attention_factor", "yarn-attention-factor", settings);
  } else if (rope.number_or_zero("mscale") != 0 && rope.number_or_zero("mscale_all_dim") != 0) {
    take_config_number("the factor that follows from the mscale and mscale_all_dim of " + rope.name,
                       gain("mscale") / gain("mscale_all_dim"), "yarn-attention-factor", settings);
  }
  const auto truncates = rope.keys.value("truncate", nlohmann::json(true));
  require(truncates.is_boolean() || truncates.is_null(), "the truncate of ", rope.name, " is ",
          io::json_excerpt(truncates), ", and must be true or false");
  settings.no_yarn_correction_range_round_to_int = truncates != true;
}

// Asked to rotate an odd number of channels, transformers rotates one more, but spaces the
// wavelengths for the odd number. Another base gives the same angles.
void respell_odd_rope(const RopeObject& rope, config::Settings& settings) {
  const auto width = static_cast<double>(config::head_size(settings));
  const double rotated = std::floor(width * settings.rotary_percent);
  if (std::fmod(rotated, 2) == 1 && rotated < width) {
    require(settings.position_embedding_type != "yarn", rope.name, " asks for YaRN on ", rotated,
            " channels of each head, and YaRN needs an even number");
    settings.rotary_base = std::pow(settings.rotary_base, (rotated + 1) / rotated);
    settings.rotary_percent = std::min((rotated + 1.5) / width, 1.0);
  }
}

}  // namespace

void flatten_rope(const Family& family, nlohmann::json& config) {
  const RopeObject rope(config);
  for (const auto& [inner, option] :
       {std::pair{"rope_theta", "rotary-base"}, {"partial_rotary_factor", "rotary-percent"}}) {
    if (const auto* key = family.key_for(option); key != nullptr && rope.keys.contains(inner)) {
      config[key->theirs] = rope.keys[inner];
    }
  }
}

void take_rope_scaling(const Family& family, const nlohmann::json& config,
                       config::Settings& settings) {
  const RopeObject rope(config);
  const auto type =
      config_value(rope.keys, "rope_type", config_value(rope.keys, "type", "default"));
  if (type == "linear") {
    rope.take("factor", "rotary-seq-len-interpolation-factor", settings);
  } else if (type == "llama3") {
    settings.use_rope_scaling = true;
    rope.take("factor", "rope-scaling-factor", settings);
    rope.take("low_freq_factor", "rope-low-freq-factor", settings);
    rope.take("high_freq_factor", "rope-high-freq-factor", settings);
    take_original_length(rope, config, "rope-original-max-position-embeddings", settings);
  } else if (type == "yarn") {
    take_yarn(rope, config, settings);
  } else {
    require(type == "default", rope.name, " asks for rope of the type ", io::json_excerpt(type),
            type == "dynamic" || type == "longrope"
                ? ", whose angles change with the length of the text"
                : "",
            ", and vitpar has the types default, linear, llama3 and yarn");
  }
  // These families ignore the fraction if rope is not scaled, and otherwise fail on it.
  const auto fraction = config_value(rope.keys, "partial_rotary_factor",
                                     config_value(config, "partial_rotary_factor", 1));
  require(type == "default" || fraction == 1 || family.key_for("rotary-percent") != nullptr,
          "partial_rotary_factor is ", io::json_excerpt(fraction), ", and ", family.name,
          " rotates whole heads");
  respell_odd_rope(rope, settings);
}

void write_rope_scaling(const config::Settings& settings, nlohmann::json& config) {
  if (!config::has_rope(settings)) {
    return;
  }
  nlohmann::json rope;
  if (settings.position_embedding_type == "yarn") {
    rope = {{"rope_type", "yarn"},
            {"factor", settings.rotary_scaling_factor},
            {kOriginalLength, settings.yarn_original_max_position_embeddings},
            {"beta_fast", settings.yarn_beta_fast},
            {"beta_slow", settings.yarn_beta_slow}};
    if (settings.yarn_attention_factor) {
      rope["attention_factor"] = *settings.yarn_attention_factor;
    }
    if (settings.no_yarn_correction_range_round_to_int) {
      rope["truncate"] = false;
    }
  } else if (settings.use_rope_scaling) {
    rope = {{"rope_type", "llama3"},
            {"factor", settings.rope_scaling_factor},
            {kOriginalLength, settings.rope_original_max_position_embeddings},
            {"low_freq_factor", settings.rope_low_freq_factor},
            {"high_freq_factor", settings.rope_high_freq_factor}};
  } else if (settings.rotary_seq_len_interpolation_factor) {
    rope = {{"rope_type", "linear"}, {"factor", *settings.rotary_seq_len_interpolation_factor}};
  } else {
    return;
  }
  config["rope_scaling"] = rope;
}

}  // namespace vitpar::huggingface
