#pragma once

#include <string>
#include <vector>

#include "vitpar/models/gpt.h"
#include "vitpar/models/vit.h"

namespace vitpar::models {

// The size and the work of one kind of module, without building it. Padding does not count.
struct Module {
  enum class Place : uint8_t { first_stage, each_layer, last_stage };

  std::string name;
  Place place = Place::each_layer;
  double parameters = 0;
  double cut = 0;              // of those, the ones that tensor ranks share out
  double flops = 0;            // of one sample, forward and backward, as in `Costs`
  bool is_vocabulary = false;  // a table of tokens; a tied head has no parameters of its own
};

namespace detail {

inline Module norm_module(const char* name, const nn::TransformerOptions& options,
                          Module::Place place) {
  const bool bias = options.norm.kind == nn::Normalization::layer && options.norm.bias;
  return {name, place, static_cast<double>(options.hidden) * (bias ? 2 : 1)};
}

inline void add_transformer(std::vector<Module>& modules, const nn::TransformerOptions& options,
                            double tokens, double positions, bool causal) {
  using enum Module::Place;
  const auto hidden = static_cast<double>(options.hidden);
  const auto width = static_cast<double>(options.ffn_width());
  const auto keys = static_cast<double>(options.key_heads() * options.head_dim());
  const auto column = [&](const char* name, double outputs, bool bias) {
    const double all = outputs * (hidden + (bias ? 1 : 0));
    return Module{name, each_layer, all, all, 6 * tokens * hidden * outputs};
  };
  const auto row = [&](const char* name, double inputs, bool bias) {
    return Module{name, each_layer, hidden * (inputs + (bias ? 1 : 0)), hidden * inputs,
                  6 * tokens * hidden * inputs};
  };
  if (options.positions == nn::Positions::learned) {
    modules.push_back({"positions", first_stage, positions * hidden});
  }
  modules.insert(
      modules.end(),
      {norm_module("attention_norm", options, each_layer),
       column("attention.qkv", hidden + 2 * keys, options.attention_bias),
       {"attention.scores", each_layer, 0, 0, (causal ? 6 : 12) * tokens * tokens * hidden},
       row("attention.output", hidden, options.attention_bias),
       norm_module("mlp_norm", options, each_layer),
       column("mlp.up", width * (options.activation == nn::Activation::swiglu ? 2 : 1),
              options.mlp_bias),
       row("mlp.down", width, options.mlp_bias),
       norm_module("final_norm", options, last_stage)});
}

}  // namespace detail

inline std::vector<Module> modules_of(const GptOptions& options, int64_t tokens) {
  using enum Module::Place;
  const double table =
      static_cast<double>(options.vocab_size) * static_cast<double>(options.transformer.hidden);
  const double head = options.tied ? 0 : table;
  std::vector<Module> modules{{"embedding", first_stage, table, table, 0, true}};
  detail::add_transformer(modules, options.transformer, static_cast<double>(tokens),
                          static_cast<double>(options.max_positions), /*causal=*/true);
  modules.push_back(
      {"head", last_stage, head, head, 6 * table * static_cast<double>(tokens), true});
  return modules;
}

inline std::vector<Module> modules_of(const VitOptions& options) {
  using enum Module::Place;
  const auto hidden = static_cast<double>(options.transformer.hidden);
  const auto elements = static_cast<double>(options.patch_elements);
  const auto tokens = static_cast<double>(options.tokens());
  const auto pooled = [&](const char* name, double outputs) {
    return Module{name, last_stage, outputs * (hidden + 1), 0, 6 * hidden * outputs};
  };
  // The patches need no gradient.
  std::vector<Module> modules{{"patches", first_stage, hidden * (elements + 1), 0,
                               4 * static_cast<double>(options.patches) * elements * hidden}};
  if (options.class_tokens() > 0) {
    modules.push_back({"class_token", first_stage, hidden});
  }
  detail::add_transformer(modules, options.transformer, tokens, tokens, /*causal=*/false);
  if (options.tanh_head) {
    modules.push_back(pooled("head_hidden", hidden));
  }
  modules.push_back(pooled("head", static_cast<double>(options.classes)));
  return modules;
}

}  // namespace vitpar::models
