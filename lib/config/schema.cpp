// Expands vitpar/config/options.h into the table of built-in options.

#include "schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "vitpar/core/error.h"

namespace vitpar::config {

const std::vector<ProgramInfo>& all_programs() {
  static const std::vector<ProgramInfo> kPrograms{
      {Program::gpt, "pretrain_gpt", "Trains a GPT language model, on one rank or many.",
       "[--preset NAME] [FLAG...]", "--preset gpt-tiny --data-path my.txt --nproc 2"},
      {Program::vit, "pretrain_vit",
       "Trains a ViT on images, fields or volumes, on one rank or many.",
       "[--preset NAME] [FLAG...]", "--preset vit-tiny --shapes-data --nproc 2"},
      {Program::preprocess, "vitpar preprocess",
       "Turns JSON Lines or texts into Megatron-LM's token files.",
       "--input FILE... --output-prefix P --tokenizer-type T [FLAG...]",
       "--input books.jsonl.gz --output-prefix books --tokenizer-type Byte --append-eod"},
      {Program::inspect, "vitpar inspect",
       "Describes and verifies token files, images or a checkpoint.",
       "PATH [--iteration N] [the run's flags...]", "my.txt --preset gpt-tiny --iteration 1234"},
      {Program::convert, "vitpar convert", "Converts between checkpoints and Hugging Face models.",
       "--input DIR --output DIR --to hf|safetensors|vitpar",
       "--input my-run --output my-model --to hf"},
      {Program::generate, "vitpar generate", "Samples text from a GPT's checkpoint.",
       "--load DIR --prompt TEXT [FLAG...]",
       "--load my-run --prompt \"Once upon a time\" --top-k 40"},
      {Program::predict, "vitpar predict", "Writes a ViT's predictions in the format of its input.",
       "--load DIR --input FILE... --output FILE [pretrain_vit's flags...]",
       "--load my-run --input today.nc --output forecast.nc --rollout-steps 4"},
      {Program::schedule, "vitpar schedule", "Plans, simulates and draws a pipeline schedule.",
       "--kind KIND --stages P --microbatches M [FLAG...]",
       "--kind zb-v --stages 4 --microbatches 8 --comm 0.1 --svg zb-v.svg"},
      {Program::selftest, "vitpar selftest",
       "Checks and times this machine, or the ranks of a launcher's job.",
       "[--nproc N] [--threads N] [--output FILE] [FLAG...]", "--nproc 4 --output node.yaml"},
      {Program::recipe, "a recipe"},
  };
  return kPrograms;
}

std::vector<std::string_view> Option::program_names() const {
  std::vector<std::string_view> names;
  for (const ProgramInfo& info : all_programs()) {
    if (is_listed_for(info.program) && info.program != Program::recipe) {
      names.push_back(info.name);
    }
  }
  return names;
}

const std::vector<Option>& all_options() {
  static const std::vector<Option> kOptions = [] {
    const auto bit = [](Program program) { return 1U << static_cast<int>(program); };
    const unsigned gpt = bit(Program::gpt);
    const unsigned vit = bit(Program::vit);
    const unsigned both = gpt | vit;
    const unsigned preprocess = bit(Program::preprocess);
    const unsigned inspect = bit(Program::inspect);
    const unsigned convert = bit(Program::convert);
    const unsigned generate = bit(Program::generate);
    const unsigned predict = bit(Program::predict);
    const unsigned schedule = bit(Program::schedule);
    const unsigned selftest = bit(Program::selftest);
    const unsigned own_transformer = kOwnTransformerBit;
    const unsigned transformers = both | own_transformer;
    const unsigned trainers = both | bit(Program::recipe);
    const unsigned jobs = trainers | selftest;
    constexpr Role architecture(Role::architecture);
    constexpr Role recipe(Role::recipe);
    constexpr Role data(Role::data);
    constexpr Role layout(Role::layout);
    constexpr Role output(Role::output);
    std::vector<Option> options;
    std::string_view topic;
#define VITPAR_TOPIC(title) topic = title;
#define VITPAR_OPTION(name, type, initial, role, programs, values, help) \
  options.push_back(                                                     \
      {#name, topic, role, programs, values, help, Field<type>{&Settings::name, "", initial}});
#include "vitpar/config/options.h"
    for (Option& option : options) {
      std::ranges::replace(option.name, '_', '-');
    }
    return options;
  }();
  return kOptions;
}

const Option* find_option(std::string_view name, const std::vector<Option>& options) {
  // Megatron-LM spells two flags with one underscore.
  std::string dashed(name);
  if (const size_t at = name.find("opt_param"); at != std::string_view::npos) {
    dashed[at + 3] = '-';
  }
  const auto found = std::ranges::find(options, dashed, &Option::name);
  return found == options.end() ? nullptr : &*found;
}

const Option& option_named(std::string_view name, const std::vector<Option>& options) {
  const Option* option = find_option(name, options);
  if (option == nullptr) {
    throw Error(fmt::format("the schema has no option {}", name));
  }
  return *option;
}

std::string_view name_of(Role::Kind kind) {
  return std::array{"architecture", "recipe", "data", "layout", "output"}[kind];
}

Role role_of(const std::string& name, const Settings& settings) {
  return option_named(name, settings).role;
}

std::vector<std::string> option_names(Program program) {
  std::vector<std::string> names;
  for (const Option& option : all_options()) {
    if (option.is_listed_for(program)) {
      names.push_back(option.name);
    }
  }
  return names;
}

std::vector<std::string> option_names(Program program, Role::Kind kind) {
  auto names = option_names(program);
  std::erase_if(names, [&](const std::string& name) { return role_of(name).kind != kind; });
  return names;
}

const std::vector<std::vector<std::string_view>>& alternatives() {
  static const std::vector<std::vector<std::string_view>> kGroups{
      {"activation", "swiglu"},
      {"data-path", "train-data-path", "mock-data", "shapes-data"},
      {"split", "train-data-path"},
      {"split", "held-out"},
      {"global-batch-size", "step-batch-size-schedule"},
      {"rampup-batch-size", "step-batch-size-schedule"},
      {"train-iters", "train-samples", "train-epochs"},
      {"lr-warmup-iters", "lr-warmup-samples", "lr-warmup-fraction"},
      {"lr-decay-iters", "lr-decay-samples"},
      {"lr-wsd-decay-iters", "lr-wsd-decay-samples", "lr-wsd-decay-fraction"},
      {"bf16", "fp16", "fp64"},
      {"ring-size", "context-parallel-size"},
      {"override-opt-param-scheduler", "use-checkpoint-opt-param-scheduler"},
  };
  return kGroups;
}

}  // namespace vitpar::config
