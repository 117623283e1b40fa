#include "schema.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "vitpar/core/error.h"

namespace vitpar::config {

const std::vector<Option>& all_options() {
  static const std::vector<Option> kOptions = [] {
    const std::optional<Program> both;
    const std::optional gpt = Program::gpt;
    const std::optional vit = Program::vit;
    std::vector<Option> options;
    std::string_view topic;
#define VITPAR_TOPIC(title) topic = title;
#define VITPAR_OPTION(name, type, initial, programs, values, help) \
  options.push_back({#name, topic, programs, values, help, &Settings::name});
#include "vitpar/config/options.h"
    for (Option& option : options) {
      std::ranges::replace(option.name, '_', '-');
    }
    return options;
  }();
  return kOptions;
}

const Option* find_option(std::string_view name) {
  const auto found = std::ranges::find(all_options(), name, &Option::name);
  return found == all_options().end() ? nullptr : &*found;
}

const Option& option_named(std::string_view name) {
  const Option* option = find_option(name);
  if (option == nullptr) {
    throw Error(concat("the schema has no option ", name));
  }
  return *option;
}

const std::vector<std::vector<std::string_view>>& alternatives() {
  static const std::vector<std::vector<std::string_view>> kGroups{
      {"activation", "swiglu"},
      {"data-path", "mock-data", "shapes-data"},
      {"train-iters", "train-samples"},
      {"lr-warmup-iters", "lr-warmup-samples", "lr-warmup-fraction"},
      {"lr-decay-iters", "lr-decay-samples"},
      {"bf16", "fp16", "fp64"},
      {"ring-size", "context-parallel-size"},
  };
  return kGroups;
}

void throw_if_any(const std::vector<std::string>& problems) {
  if (problems.size() == 1) {
    throw InputError(problems.front());
  }
  if (!problems.empty()) {
    throw InputError(fmt::format("the settings have {} problems:\n  - {}", problems.size(),
                                 fmt::join(problems, "\n  - ")));
  }
}

}  // namespace vitpar::config
