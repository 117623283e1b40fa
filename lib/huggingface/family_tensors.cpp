// Maps a family's tensor names and layouts to vitpar's, and back.

#include <ATen/ATen.h>

#include "families.h"
#include "vitpar/translate/model.h"

namespace vitpar::huggingface {
namespace {

using Shape = std::vector<int64_t>;

// Returns the shapes of our model's parameters, by their names. Block 0 stands for those with an
// MLP, and block 1 for those with experts.
std::map<std::string, Shape> shapes_of(config::Settings settings) {
  settings.num_layers = 2;
  settings.moe_layer_freq = "[0,1]";
  settings.decoder_num_layers = 1;
  settings.no_rope_freq = settings.window_attn_skip_freq = std::nullopt;  // lists of all layers
  settings.num_classes = settings.num_targets = std::max<int64_t>(head_outputs(settings), 1);
  settings.layer_scale = 1;                               // export writes absent ones as ones
  settings.position_embedding_type = "learned_absolute";  // export writes sinusoids as a table
  return nn::inventory_of([&](const nn::Scope& scope) {
           if (settings.program == config::Program::gpt) {
             return models::Gpt(train::gpt_options(settings), scope).layout(1);
           }
           return settings.task == "mae"
                      ? models::Mae(train::mae_options(settings), scope).layout()
                      : models::Vit(train::vit_options(settings), scope).layout();
         })
      .shapes;
}

// `s` must come from `with_biases_of`.
bool has_their_bias(const Family& family, const std::string& module, const config::Settings& s) {
  const auto is_off = [&](const char* option, bool value) {
    return value && (family.key_for(option) != nullptr || family.fixed.contains(option));
  };
  if (module.ends_with("norm")) {
    return s.normalization == "LayerNorm";
  }
  if (module.find(".attention.") != std::string::npos) {
    return (s.add_qkv_bias && !module.ends_with(".output")) ||
           (!is_off("disable-bias-attention", s.disable_bias_attention) &&
            !is_off("disable-bias-linear", s.disable_bias_linear));
  }
  if (module.find(".mlp.") != std::string::npos) {
    return !is_off("disable-bias-mlp", s.disable_bias_mlp) &&
           !is_off("disable-bias-linear", s.disable_bias_linear);
  }
  return s.program == config::Program::vit &&
         (module == "patches" || module.ends_with("head") || module == "decoder.embed");
}

Shape their_shape(Form form, Shape shape, int64_t count, const config::Settings& s) {
  shape[0] = shape[0] * count + (form == Form::after_two_rows ? 2 : 0);
  if (form == Form::transposed) {
    std::ranges::reverse(shape);
  } else if (form == Form::batched) {
    shape.insert(shape.begin(), 3 - shape.size(), 1);
  } else if (form == Form::convolution && shape.size() == 2) {
    shape = {shape[0], s.num_channels.value_or(0), s.patch_dim.front(), s.patch_dim.back()};
  }
  return shape;
}

// One of the modules that a `Naming` stands for.
struct Instance {
  int64_t layer = 0, expert = 0;
};

std::string numbered(std::string name, Instance instance) {
  for (const auto& [sign, number] : {std::pair{'#', instance.layer}, {'%', instance.expert}}) {
    if (const size_t at = name.find(sign); at != std::string::npos) {
      name.replace(at, 1, std::to_string(number));
    }
  }
  return name;
}

bool is_of_experts(const Naming& module) {
  return module.ours[0].ends_with(".router") || module.ours[0].find('%') != std::string::npos;
}

std::vector<Instance> instances_of(const Naming& module, const config::Settings& settings) {
  const std::string& name = module.ours[0];
  if (name.find('#') == std::string::npos) {
    return {{}};
  }
  const int64_t layers =
      name.starts_with("decoder.") ? settings.decoder_num_layers : settings.num_layers.value_or(0);
  const bool varies = settings.num_experts > 1 && name.find(".mlp.") != std::string::npos;
  const auto has_experts = varies ? config::expert_layers(settings) : std::vector<bool>();
  const int64_t experts = name.find('%') == std::string::npos ? 1 : settings.num_experts;
  std::vector<Instance> instances;
  for (int64_t i = 0; i < layers * experts; ++i) {
    if (!varies || has_experts[i / experts] == is_of_experts(module)) {
      instances.push_back({i / experts, i % experts});
    }
  }
  return instances;
}

// Returns the modules that this model has, with their whole names.
std::vector<Naming> modules_of(const Family& family, const config::Settings& settings) {
  std::vector<Naming> modules = family.modules;
  if (settings.swiglu && !family.gated_mlp.empty()) {
    std::erase_if(modules, [](const Naming& module) {
      return module.ours[0].find(".mlp.") != std::string::npos;
    });
    modules.insert(modules.end(), family.gated_mlp.begin(), family.gated_mlp.end());
  }
  modules.insert(modules.end(), family.experts.begin(), family.experts.end());
  for (Naming& module : modules) {
    module.theirs.insert(0, family.prefix);
    for (std::string& name : module.newer) {
      name.insert(0, family.prefix);
    }
  }
  if (settings.task == "mae") {
    modules.insert(modules.end(), family.decoder.begin(), family.decoder.end());
  } else if (settings.untie_embeddings_and_output_weights || head_outputs(settings) > 0) {
    modules.push_back({family.head, {"head"}});
    if (!family.newer_head.empty()) {
      modules.back().newer = {family.newer_head};
    }
  }
  return modules;
}

}  // namespace

std::vector<Mapping> mappings_of(const Family& family, const config::Settings& settings) {
  const auto shapes = shapes_of(settings);
  const config::Settings biases = with_biases_of(family, settings);
  std::vector<Mapping> mappings;
  for (const Naming& module : modules_of(family, settings)) {
    const auto instances = instances_of(module, settings);
    const int64_t kinds = has_their_bias(family, module.ours[0], biases) ? 2 : 1;
    const bool is_bare = module.form == Form::bare || module.form == Form::batched;
    for (int64_t i = 0; i < std::ssize(instances) * kinds; ++i) {
      const Instance instance = instances[i / kinds];
      const bool is_bias = i % kinds == 1;
      const std::string suffix = is_bias ? ".bias" : ".weight";
      Mapping mapping{
          {numbered(module.theirs, instance) + (is_bare ? "" : suffix), {}, module.form}};
      for (const std::string& name : module.newer) {
        mapping.newer.push_back(numbered(name, instance) + suffix);
      }
      for (const std::string& name : module.ours) {
        const bool is_token = name.ends_with("_token");
        mapping.ours.push_back(numbered(name, instance) + (is_token ? "" : suffix));
        const Shape& shape = shapes.at(numbered(name, {is_of_experts(module) ? 1 : 0}) +
                                       (is_token ? "" : ".weight"));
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
    case Form::stacked:
      return theirs.chunk(std::ssize(mapping.ours));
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

}  // namespace vitpar::huggingface
