// A family's config.json, to and from settings.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "families.h"
#include "vitpar/config/resolve.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"

namespace vitpar::checkpoint {
namespace {

// Theirs and ours. Export takes the first that fits.
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kActivations{
    {{"gelu", "gelu"},
     {"gelu_new", "gelu-tanh"},
     {"gelu_pytorch_tanh", "gelu-tanh"},
     {"gelu_fast", "gelu-tanh"},
     {"relu", "relu"}}};

// transformers 5 has moved these into one object.
void flatten_rope(nlohmann::json& config) {
  const auto rope = config.value("rope_parameters", nlohmann::json());
  if (rope.is_object()) {
    config["rope_theta"] = config["rotary_emb_base"] = rope.value("rope_theta", 10000.0);
    config["rotary_pct"] = rope.value("partial_rotary_factor", config.value("rotary_pct", 0.25));
    config["rope_scaling"] =
        rope.value("rope_type", "default") == "default" ? nlohmann::json() : rope;
  }
}

bool has_key_for(const Family& family, const std::string& option) {
  return std::ranges::count(family.keys, option, &Family::Key::ours) > 0;
}

std::vector<std::string> obstacles(const Family& family, const config::Settings& settings) {
  auto values = config::values_of(settings);
  std::vector<std::string> found;
  for (const auto& [name, allowed] : family.fixed) {
    const auto& own = values[name];
    if (!own.empty() && std::ranges::count(allowed, own[0]) == 0) {
      found.push_back(own[0] == "false" ? "the lack of --" + name
                                        : concat("--", name, own[0] == "true" ? "" : " " + own[0]));
    }
  }
  if (settings.num_query_groups != settings.num_attention_heads &&
      !has_key_for(family, "num-query-groups")) {
    found.push_back(concat("--num-query-groups ", settings.num_query_groups.value_or(0)));
  }
  return found;
}

}  // namespace

config::Settings settings_from(const Family& family, nlohmann::json config) {
  flatten_rope(config);
  config::Settings settings{.program = family.program, .hidden_dropout = 0, .attention_dropout = 0};
  for (const auto& [name, allowed] : family.fixed) {
    if (!allowed.empty()) {
      config::set_value(settings, name, {allowed[0]});
    }
  }
  for (const auto& key : family.keys) {
    const auto value = config.value(key.theirs, key.absent);
    require(!key.ours.empty() || value == key.absent, key.theirs, " is ", value, ", and only ",
            key.absent, " is supported");
    if (!key.ours.empty() && !value.is_null()) {
      config::set_value(settings, key.ours,
                        {(key.negated ? nlohmann::json(!value.get<bool>()) : value).dump()});
    }
  }
  if (config.contains(family.activation_key)) {
    const std::string name = config[family.activation_key];
    const auto* found =
        std::ranges::find_if(kActivations, [&](auto pair) { return pair.first == name; });
    require(found != kActivations.end(), "the activation ", name, " is not supported");
    settings.activation = found->second;
  }
  require(settings.num_layers && settings.hidden_size && settings.num_attention_heads &&
              (settings.vocab_size || family.program == config::Program::vit),
          "it lacks the model's sizes");
  for (const auto& [key, usual] :
       {std::pair{"head_dim", *settings.hidden_size / *settings.num_attention_heads},
        {"word_embed_proj_dim", *settings.hidden_size}}) {
    require(config[key].is_null() || config[key] == usual, key, " is ", config[key], ", and only ",
            usual, " is supported");
  }
  if (family.program == config::Program::vit) {
    const auto size = config.value("image_size", nlohmann::json(224));
    config::set_value(settings, "img-h", {size.front().dump()});
    config::set_value(settings, "img-w", {size.back().dump()});
    settings.disable_bias_attention = false;
    require(config.value("qkv_bias", true), "qkv_bias is false, which is not supported");
  }
  settings.seq_length = settings.max_position_embeddings;
  return config::pinned(settings, config::derive(settings, 1));
}

const Family& family_for(const config::Settings& settings) {
  const Family* nearest = nullptr;
  for (const Family& family : all_families()) {
    if (family.program == settings.program &&
        (nearest == nullptr ||
         obstacles(family, settings).size() < obstacles(*nearest, settings).size())) {
      nearest = &family;
    }
  }
  require(nearest != nullptr, "this program has no model");
  const auto found = obstacles(*nearest, settings);
  require(found.empty(), fmt::format("this model fits no Hugging Face family. The nearest is {}, "
                                     "but for {}. --to safetensors takes any model",
                                     nearest->name, fmt::join(found, " and ")));
  return *nearest;
}

nlohmann::json config_from(const Family& family, const config::Settings& settings) {
  config::Settings spelled = settings;
  spelled.disable_bias_attention |= settings.disable_bias_linear;
  spelled.disable_bias_mlp |= settings.disable_bias_linear;
  auto values = config::values_of(spelled);
  nlohmann::json config{{"model_type", family.model_type},
                        {"architectures", {family.architecture}}};
  for (const auto& key : family.keys) {
    if (!key.ours.empty() && !values[key.ours].empty()) {
      auto value = nlohmann::json::parse(values[key.ours][0]);
      // transformers refuses a whole number for some fractions.
      const bool is_fraction = key.ours.ends_with("dropout") || key.ours.starts_with("rotary") ||
                               key.ours == "norm-epsilon";
      value = is_fraction ? nlohmann::json(value.get<double>()) : value;
      config[key.theirs] = key.negated ? nlohmann::json(!value.get<bool>()) : value;
    }
  }
  if (!family.activation_key.empty()) {
    config[family.activation_key] = std::ranges::find_if(kActivations, [&](auto pair) {
                                      return pair.second == settings.activation;
                                    })->first;
  }
  if (family.program == config::Program::vit) {
    const nlohmann::json sides{settings.img_h.value_or(0), settings.img_w.value_or(0)};
    config["image_size"] = sides[0] == sides[1] ? sides[0] : sides;
  }
  return config;
}

}  // namespace vitpar::checkpoint
