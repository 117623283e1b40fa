// Lays a preset under the settings that the user has given.

#include "presets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "checks.h"
#include "schema.h"
#include "sources.h"

namespace vitpar::config {
namespace {

Settings layer_of(std::string_view yaml, Program program, const std::string& place = "") {
  Settings layer{.program = program};
  for (Entry& entry : parse_entries(std::string(yaml), "a preset")) {
    entry.place = place;
    take(entry, layer, Origin::preset);
  }
  return layer;
}

Settings preset_named(std::string_view name, Program program) {
  std::vector<std::string> names;
  for (const PresetFamily& family : all_presets()) {
    const bool suits = family.program == program || program == Program::inspect ||
                       (family.program == Program::vit && program == Program::predict);
    for (const auto& row : family.rows()) {
      if (row[0] == name) {
        require(suits, "--preset ", name, " is for ", program_name(family.program), ", not ",
                program_name(program));
        Settings layer = family.shared();
        for (size_t i = 0; i < family.columns.size(); ++i) {
          take({.name = std::string(family.columns[i]), .words = {row[i + 1]}}, layer,
               Origin::preset);
        }
        return layer;
      }
      if (suits) {
        names.push_back(row[0]);
      }
    }
  }
  throw InputError(fmt::format("--preset takes one of {}, not '{}'", fmt::join(names, ", "), name));
}

}  // namespace

std::vector<std::vector<std::string>> PresetFamily::rows() const {
  std::vector<std::vector<std::string>> all;
  std::istringstream words{std::string(table)};
  for (std::string word; words >> word; all.back().push_back(word)) {
    if (all.empty() || all.back().size() > columns.size()) {
      all.emplace_back();
    }
  }
  return all;
}

Settings PresetFamily::shared() const { return layer_of(yaml, program); }

void apply_preset(std::string_view name, Settings& settings) {
  Settings layer = preset_named(name, settings.program);
  if (settings.tokenizer_type) {
    layer.origins.erase("vocab-size");
  } else if (settings.benchmark && name.starts_with("opt-")) {
    layer.vocab_size = 51200;  // metaseq's
  }
  if (layer.program == Program::vit) {
    for (const Unusable& option : unusable_options(settings)) {
      layer.origins.erase(std::string(option.name));
    }
  }
  fill_in_defaults(settings, layer);
}

void fill_in_defaults(Settings& settings, Settings layer) {
  if (settings.gradient_accumulation_steps) {
    layer.origins.erase(settings.micro_batch_size ? "global-batch-size" : "micro-batch-size");
  }
  fill_in(settings, layer);
  // The warm-up and the microbatch give way too, in `resolve`, which knows the run and the ranks.
  if (option_named("min-lr").is_from_preset(settings) && settings.lr &&
      settings.min_lr > *settings.lr) {
    settings.min_lr = *settings.lr / 10;
    settings.origins["min-lr"] = {Origin::adapted_preset};
  }
}

void apply_benchmark(Settings& settings) {
  if (settings.benchmark) {
    // Job scripts give these as flags. The benchmark would pass for their run, and finish it.
    for (const char* name : {"save", "load", "finetune", "pretrained-checkpoint", "skip-train",
                             "save-interval", "extra-save-iters", "keep-last"}) {
      if (const Option& option = option_named(name); option.is_set(settings)) {
        settings.ignored.push_back(fmt::format("--{} (in a benchmark)", name));
        option.copy(Settings{}, settings);
        settings.origins.erase(name);
      }
    }
    // A real run's file must not lead it to that run's other outputs, or cut it short.
    for (const char* name : {"predictions-file", "metrics-file", "tensorboard-dir", "exit-interval",
                             "exit-duration-in-mins"}) {
      settings.origins.emplace(name, Origin{Origin::preset});
    }
    fill_in(settings, layer_of("{mock-data: true, train-iters: 50, lr-warmup-iters: 50, "
                               "lr-decay-iters: 51, log-interval: 5, eval-iters: 0}",
                               settings.program, "from --benchmark"));
  }
}

}  // namespace vitpar::config
