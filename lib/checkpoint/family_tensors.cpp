// A family's tensors, to and from ours.

#include <ATen/ATen.h>

#include "families.h"

namespace vitpar::checkpoint {
namespace {

using Shape = std::vector<int64_t>;

// Of the weight of one of our modules.
Shape weight_shape(const std::string& module, const config::Settings& s) {
  const int64_t hidden = s.hidden_size.value_or(0);
  const int64_t inner = s.ffn_hidden_size.value_or(0);
  const int64_t keys = hidden / s.num_attention_heads.value_or(1) * s.num_query_groups.value_or(0);
  const int64_t patches = (s.img_h.value_or(0) / s.patch_dim) * (s.img_w.value_or(0) / s.patch_dim);
  const bool is_gpt = s.program == config::Program::gpt;
  const std::map<std::string, Shape> shapes{
      {"embedding", {s.vocab_size.value_or(0), hidden}},
      {"head", {(is_gpt ? s.vocab_size : s.num_classes).value_or(0), hidden}},
      {"positions", {is_gpt ? s.max_position_embeddings.value_or(0) : patches + 1, hidden}},
      {"patches", {hidden, s.patch_dim * s.patch_dim * s.num_channels.value_or(0)}},
      {"query", {hidden, hidden}},
      {"key", {keys, hidden}},
      {"value", {keys, hidden}},
      {"output", {hidden, hidden}},
      {"gate", {inner, hidden}},
      {"up", {inner, hidden}},
      {"down", {hidden, inner}}};
  const auto found = shapes.find(module.substr(module.rfind('.') + 1));
  return found == shapes.end() ? Shape{hidden} : found->second;
}

bool has_their_bias(const Family& family, const std::string& module, const config::Settings& s) {
  const auto is_off = [&](const char* option, bool value) {
    return (value || s.disable_bias_linear) && family.key_for(option) != nullptr;
  };
  if (module.ends_with("norm")) {
    return s.normalization == "LayerNorm";
  }
  if (module.find(".attention.") != std::string::npos) {
    return !is_off("disable-bias-attention", s.disable_bias_attention) &&
           !is_off("disable-bias-linear", false);
  }
  if (module.find(".mlp.") != std::string::npos) {
    return !is_off("disable-bias-mlp", s.disable_bias_mlp) && !is_off("disable-bias-linear", false);
  }
  return s.program == config::Program::vit && (module == "patches" || module == "head");
}

Shape their_shape(Form form, Shape shape, int64_t count, const config::Settings& s) {
  shape[0] = shape[0] * count + (form == Form::after_two_rows ? 2 : 0);
  if (form == Form::transposed) {
    std::ranges::reverse(shape);
  } else if (form == Form::batched) {
    shape.insert(shape.begin(), 3 - shape.size(), 1);
  } else if (form == Form::convolution && shape.size() == 2) {
    shape = {shape[0], s.num_channels.value_or(0), s.patch_dim, s.patch_dim};
  }
  return shape;
}

std::string numbered(std::string name, int64_t layer) {
  const size_t at = name.find('#');
  return at == std::string::npos ? name : name.replace(at, 1, std::to_string(layer));
}

}  // namespace

std::vector<Mapping> mappings_of(const Family& family, const config::Settings& settings) {
  std::vector<Naming> modules = family.modules;
  for (Naming& module : modules) {
    module.theirs.insert(0, family.prefix);
    module.newer.insert(0, module.newer.empty() ? "" : family.prefix);
  }
  if (settings.untie_embeddings_and_output_weights || settings.num_classes) {
    modules.push_back({family.head, {"head"}, Form::plain, family.newer_head});
  }
  std::vector<Mapping> mappings;
  for (const Naming& module : modules) {
    const int64_t layers =
        module.theirs.find('#') == std::string::npos ? 1 : settings.num_layers.value_or(0);
    const int64_t kinds = has_their_bias(family, module.ours[0], settings) ? 2 : 1;
    for (int64_t i = 0; i < layers * kinds; ++i) {
      const bool is_bias = i % kinds == 1;
      const std::string suffix = is_bias ? ".bias" : ".weight";
      Mapping mapping{
          {numbered(module.theirs, i / kinds) + (module.form == Form::batched ? "" : suffix),
           {},
           module.form,
           module.newer.empty() ? "" : numbered(module.newer, i / kinds) + suffix}};
      for (const std::string& name : module.ours) {
        mapping.ours.push_back(numbered(name, i / kinds) + (name == "class_token" ? "" : suffix));
        const Shape shape = weight_shape(name, settings);
        mapping.our_shapes.push_back(is_bias ? Shape{shape[0]} : shape);
      }
      mapping.their_shape =
          their_shape(module.form, mapping.our_shapes[0], std::ssize(module.ours), settings);
      mappings.push_back(std::move(mapping));
    }
  }
  return mappings;
}

Tensors our_views(const Mapping& mapping, const at::Tensor& theirs,
                  const config::Settings& settings) {
  switch (mapping.form) {
    case Form::transposed:
      return theirs.t().chunk(std::ssize(mapping.ours));
    case Form::by_head:
      return theirs.unflatten(0, {settings.num_attention_heads.value_or(0), 3, -1}).unbind(1);
    case Form::after_two_rows:
      return {theirs.slice(0, 2)};
    case Form::convolution:
      return {theirs.dim() == 4 ? theirs.movedim(1, -1) : theirs};
    default:
      return {theirs};
  }
}

}  // namespace vitpar::checkpoint
