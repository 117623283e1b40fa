// Converts between a family's config.json and vitpar's settings.

#include <fmt/format.h>

#include <cmath>

#include "companions.h"
#include "config_keys.h"
#include "families.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/resolve.h"
#include "vitpar/config/values.h"

namespace vitpar::huggingface {
namespace {

// Pairs of transformers' name and vitpar's. Export takes the first match. vitpar's SiLU is gated.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kActivations{
    {{"gelu", "gelu"},
     {"gelu_python", "gelu"},
     {"gelu_new", "gelu-tanh"},
     {"gelu_pytorch_tanh", "gelu-tanh"},
     {"gelu_python_tanh", "gelu-tanh"},
     {"gelu_accurate", "gelu-tanh"},
     {"gelu_fast", "gelu-tanh"},
     {"relu", "relu"},
     {"relu2", "squared-relu"},
     {"silu", "swiglu"},
     {"swish", "swiglu"}}};

// Other spellings of what export writes, and keys that point at the source's own files.
constexpr std::array kStaleConfigKeys{
    "rope_parameters", "rope_scaling",  "rope_theta",           "partial_rotary_factor",
    "rotary_emb_base", "rotary_pct",    "transformers_weights", "configuration_files",
    "auto_map",        "_name_or_path", "name_or_path",         "original_max_position_embeddings"};

// vitpar's name for one of transformers' activations; empty if vitpar lacks it.
std::string_view our_activation(const nlohmann::json& name) {
  const auto* found = std::ranges::find_if(kActivations, [&](auto pair) {
    return name.is_string() && name.get_ref<const std::string&>() == pair.first;
  });
  return found == kActivations.end() ? "" : found->second;
}

// DINOv2 has a switch for its gated MLP, which passes over the key of the activation.
bool ignores_activation(const Family& family, const config::Settings& settings) {
  return settings.swiglu && family.key_for("swiglu") != nullptr;
}

void take_config_key(const Family::Key& key, const nlohmann::json& config,
                     config::Settings& settings) {
  const std::string& name = config_value(config, key.alias).is_null() ? key.theirs : key.alias;
  // A null means as many key heads as query heads, whatever the family's default is.
  const bool keeps_null = key.ours == "num-query-groups" && config.contains(name);
  const auto value = keeps_null ? config[name] : config_value(config, name, key.absent);
  if (key.ours.empty()) {
    require(value == key.absent, name, " is ", io::json_excerpt(value), ", and only ", key.absent,
            " is supported");
  } else if (key.absent.is_boolean()) {
    require(value.is_boolean(), name, " is ", io::json_excerpt(value),
            ", and must be true or false");
    config::set_value(settings, key.ours, {value.get<bool>() != key.negated ? "true" : "false"});
  } else if (!value.is_null()) {
    take_config_number(name, value, key.ours, settings);
  }
}

void take_config_activation(const Family& family, const nlohmann::json& config,
                            config::Settings& settings) {
  if (ignores_activation(family, settings)) {
    return;
  }
  const auto name = config_value(config, family.activation_key, family.usual_activation);
  const std::string_view ours = our_activation(name);
  require(!ours.empty() && (ours == "swiglu") == settings.swiglu, family.activation_key, " is ",
          io::json_excerpt(name), ", and vitpar's ",
          settings.swiglu ? "gated MLP has only SiLU"
                          : "plain MLP has only GELU, ReLU and squared ReLU");
  if (!settings.swiglu) {
    settings.activation = ours;
  }
}

// A model that no run would accept is refused now, by the trainer's own rules.
void require_trainable_model(config::Settings settings) {
  settings.mock_data = true;
  settings.lr = 1;
  // A router that cannot learn is taken as it is.
  settings.moe_router_pre_softmax = settings.num_experts > 1;
  settings.train_iters = settings.global_batch_size = 1;
  if (const auto violations = config::check(settings, 1); !violations.empty()) {
    throw InputError("its sizes mean a model where " + violations[0].message);
  }
}

// Prepares the config of a model that is exported as another family than it came from.
void leave_family(const Family& source, nlohmann::json& config) {
  if (source.program == config::Program::vit) {
    for (const Family::Key& key : source.keys) {
      config.erase(key.theirs);
    }
    return;
  }
  // Left out, these would take the new family's defaults, which may lie outside the vocabulary.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    config.emplace(key, nullptr);
  }
}

}  // namespace

nlohmann::json config_value(const nlohmann::json& config, const std::string& key,
                            const nlohmann::json& absent) {
  const auto found = config.find(key);
  return key.empty() || found == config.end() || found->is_null() ? absent : *found;
}

void take_config_number(const std::string& key, const nlohmann::json& value,
                        const std::string& option, config::Settings& settings) {
  require(value.is_number() && std::isfinite(value.get<double>()), key, " is ",
          io::json_excerpt(value), ", and must be a finite number");
  try {
    config::set_value(settings, option, {value.dump()});
  } catch (const InputError& cause) {
    throw InputError(fmt::format("{} is {}, but {}", key, io::json_excerpt(value), cause.what()));
  }
}

const Family& family_of(const nlohmann::json& config) {
  auto type = config_value(config, "model_type");
  if (type == "mistral" && config.contains("layer_types")) {  // as in transformers' AutoConfig
    type = "ministral";
  }
  std::string known;
  for (const Family& family : all_families()) {
    if (type == family.model_type) {
      return family;
    }
    known += (known.empty() ? "" : ", ") + family.model_type;
  }
  throw InputError(fmt::format("{}, and those supported are {}",
                               type.is_null() ? "its config has no model_type"
                                              : "its model_type is " + io::json_excerpt(type),
                               known));
}

config::Settings settings_from(const Family& family, nlohmann::json config) {
  require(config["quantization_config"].empty(),
          "it has a quantization_config, and vitpar has no quantized arithmetic; import the model "
          "that it was made from");
  require(config["per_layer_config"].empty(),
          "it has a per_layer_config, and vitpar's layers are all alike");
  config::Settings settings{.program = family.program, .hidden_dropout = 0, .attention_dropout = 0};
  for (const auto& [name, allowed] : family.fixed) {
    if (!allowed.empty()) {
      config::set_value(settings, name, {allowed[0]});
    }
  }
  const bool has_rope = family.key_for("rotary-base") != nullptr;
  if (has_rope) {
    flatten_rope(family, config);
  }
  if (config_value(config, "mask_ratio") == 0) {  // as is usual for taking a ViTMAE's features
    config.erase("mask_ratio");
  }
  for (const auto& key : family.keys) {
    take_config_key(key, config, settings);
  }
  if (family.program == config::Program::vit) {
    take_vit_sizes(family, config, settings);
  }
  take_config_activation(family, config, settings);
  const auto kept = config_value(config, family.omission.key, true);
  require(kept.is_boolean(), family.omission.key, " is ", io::json_excerpt(kept),
          ", and must be true or false");

  const int64_t head_width = *settings.hidden_size / *settings.num_attention_heads;
  for (const auto& [key, usual] : {std::pair{family.head_width_key, head_width},
                                   {family.embedding_width_key, *settings.hidden_size}}) {
    const auto width = config_value(config, key, usual);
    require(width == usual, key, " is ", io::json_excerpt(width), ", and only ", usual,
            ", which follows from hidden_size, is supported");
  }
  if (family.key_for("kv-channels") != nullptr) {
    const int64_t width = settings.kv_channels.value_or(std::max<int64_t>(head_width, 1));
    const bool is_usual = width * *settings.num_attention_heads == *settings.hidden_size;
    settings.kv_channels = is_usual ? std::nullopt : std::optional(width);
  }
  if (has_rope) {
    take_rope_scaling(family, config, settings);
  }
  take_layer_kinds(family, config, settings);
  take_experts(family, config, settings);
  settings.seq_length = settings.max_position_embeddings;
  require_trainable_model(settings);
  return config::pinned(settings, config::derive(settings, 1));
}

nlohmann::json config_from(const Family& family, const config::Settings& settings,
                           nlohmann::json config) {
  for (const char* key : kStaleConfigKeys) {
    config.erase(key);
  }
  config.erase(family.omission.key);
  if (config.contains("model_type") && &family_of(config) != &family) {
    leave_family(family_of(config), config);
  }
  config["model_type"] = family.model_type;
  config["architectures"] = nlohmann::json::array({family.architecture});
  config::Settings spelled = with_biases_of(family, settings);
  spelled.kv_channels = config::head_size(settings);
  spelled.decoder_ffn_hidden_size =
      settings.decoder_ffn_hidden_size.value_or(4 * settings.decoder_hidden_size);
  auto values = config::values_of(spelled);
  for (const auto& key : family.keys) {
    config.erase(key.alias);
    const bool is_idle = is_of_decoder(key.ours) && settings.task != "mae";
    if (!key.ours.empty() && !values[key.ours].empty() && !is_idle) {
      auto value = nlohmann::json::parse(values[key.ours][0]);
      // transformers refuses an integer for some keys that it expects to be floats.
      const bool is_fraction = key.ours.ends_with("dropout") || key.ours.starts_with("rotary") ||
                               key.ours == "norm-epsilon" || key.ours == "layer-scale";
      value = is_fraction ? nlohmann::json(value.get<double>()) : value;
      config[key.theirs] = key.negated ? nlohmann::json(!value.get<bool>()) : value;
    }
  }
  write_rope_scaling(settings, config);
  write_layer_kinds(family, settings, config);
  write_experts(family, settings, config);
  const std::string activation = settings.swiglu ? "swiglu" : settings.activation;
  if (!ignores_activation(family, settings) &&
      our_activation(config[family.activation_key]) != activation) {
    const auto* found =
        std::ranges::find_if(kActivations, [&](auto pair) { return pair.second == activation; });
    require(found != kActivations.end(), "transformers has no name for --activation ", activation);
    config[family.activation_key] = found->first;
  }
  if (family.program == config::Program::vit) {
    write_vit_sizes(family, settings, config);
    if (is_bare_encoder(settings)) {
      config["architectures"][0] = family.base_architecture;
    }
  }
  if (family.model_type == "dinov2") {  // only DINOv2's own pre-training reads that token
    config["use_mask_token"] = false;
  }
  return config;
}

}  // namespace vitpar::huggingface
