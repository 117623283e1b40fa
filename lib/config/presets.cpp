#include "presets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>

#include "schema.h"
#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

// A preset gives a global batch and no microbatch, so that it is the same run on any rank count.
constexpr std::array kPresets{
    Preset{"gpt-tiny", Program::gpt,
           "A GPT of 0.8M parameters and a recipe that learns a text file in minutes on a CPU.", R"(
num-layers: 4
hidden-size: 128
num-attention-heads: 4
disable-bias-linear: true
disable-bias-norm: true
hidden-dropout: 0
attention-dropout: 0
seq-length: 64
split: 90,10,0
global-batch-size: 12
train-iters: 2000
lr: 1e-3
min-lr: 1e-4
lr-decay-style: cosine
lr-warmup-iters: 100
adam-beta2: 0.99
weight-decay: 0.1
eval-interval: 500
eval-iters: 100
)"},
    Preset{"vit-tiny", Program::vit,
           "A ViT of 0.2M parameters and a recipe for 28 x 28 images such as Fashion-MNIST.", R"(
num-layers: 4
hidden-size: 64
num-attention-heads: 4
hidden-dropout: 0
attention-dropout: 0
patch-dim: 7
global-batch-size: 128
train-iters: 1400
lr: 2e-3
min-lr: 1e-5
lr-decay-style: cosine
lr-warmup-iters: 100
weight-decay: 0.05
eval-interval: 500
eval-iters: -1
)"},
};

const Preset& preset_named(std::string_view name, Program program) {
  std::vector<std::string_view> names;
  for (const Preset& preset : kPresets) {
    if (preset.name == name) {
      require(preset.program == program || program == Program::inspect, "--preset ", name,
              " is for ", program_name(preset.program), ", not ", program_name(program));
      return preset;
    }
    if (preset.program == program || program == Program::inspect) {
      names.push_back(preset.name);
    }
  }
  throw InputError(fmt::format("--preset takes one of {}, not '{}'", fmt::join(names, ", "), name));
}

bool user_chose_alternative(std::string_view name, const Settings& settings) {
  return std::ranges::any_of(alternatives(), [&](const auto& group) {
    return std::ranges::count(group, name) > 0 && std::ranges::any_of(group, [&](auto other) {
             return option_named(other).is_from_user(settings);
           });
  });
}

}  // namespace

std::span<const Preset> all_presets() { return kPresets; }

void apply_preset(std::string_view name, Settings& settings) {
  for (const auto& entry : YAML::Load(std::string(preset_named(name, settings.program).yaml))) {
    const Option& option = option_named(entry.first.Scalar());
    if (!settings.origins.contains(option.name) && !user_chose_alternative(option.name, settings)) {
      option.assign(settings, entry.second.IsSequence()
                                  ? entry.second.as<std::vector<std::string>>()
                                  : std::vector{entry.second.Scalar()});
      settings.origins[option.name] = {Origin::preset};
    }
  }
  // The warm-up gives way too, in `resolve`, which knows how long the run is.
  if (option_named("min-lr").is_from_preset(settings) && settings.lr &&
      settings.min_lr > *settings.lr) {
    settings.min_lr = *settings.lr / 10;
    settings.origins["min-lr"] = {Origin::adapted_preset};
  }
}

}  // namespace vitpar::config
