// `vitpar convert` and `vitpar generate`.

#include <fmt/format.h>

#include <chrono>
#include <iostream>

#include "commands.h"
#include "generation_plan.h"
#include "process/machine.h"
#include "tasks/sample_text.h"
#include "train/agreement.h"
#include "translate/data.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/huggingface/convert.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

// Whether the last token has completed one of the strings.
bool completes_a_string(const data::Tokenizer& tokenizer, std::span<const int64_t> ids,
                        const std::vector<std::string>& strings) {
  return std::ranges::any_of(strings, [&](const std::string& string) {
    const size_t before = tokenizer.decode(ids.first(ids.size() - 1)).size();
    return tokenizer.decode(ids).find(
               string, std::max(before + 1, string.size()) - string.size()) != std::string::npos;
  });
}

std::string follow_plan(const models::Gpt& model, const data::Tokenizer& tokenizer,
                        const GenerationPlan& plan, const config::Settings& settings) {
  const std::string prompt = settings.prompt.value_or("");
  const auto ids = tasks::encode_prompt(tokenizer, prompt, model.options().vocab_size, plan.start);
  if (std::ssize(ids) > plan.context) {
    std::cerr << fmt::format("the prompt has {} tokens, and the model sees the last {}\n",
                             ids.size(), plan.context);
  }
  const auto started = std::chrono::steady_clock::now();
  const auto is_end = [&](int64_t id) { return std::ranges::count(plan.ends, id) > 0; };
  const auto adjust = [&](std::span<const int64_t> text, std::span<double> logits) {
    plan.adjust(text, std::ssize(ids), logits);
  };
  const auto is_complete = [&](std::span<const int64_t> text) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started;
    return is_end(text.back()) || completes_a_string(tokenizer, text, plan.stop_strings) ||
           spent.count() > plan.max_seconds;
  };
  auto added = models::generate(model, ids,
                                {.tokens = plan.tokens_after(std::ssize(ids)),
                                 .context = plan.context,
                                 .temperature = plan.samples ? 1.0 : 0.0,
                                 .seed = static_cast<uint64_t>(settings.seed),
                                 .adjust = adjust,
                                 .is_complete = is_complete});
  if (is_end(added.back())) {
    added.pop_back();
  }
  return tasks::continued_text(tokenizer, prompt, ids, added);
}

}  // namespace

void convert_command(const config::Settings& settings) {
  require(settings.input.size() == 1 && settings.output && settings.to,
          "one --input, --output and --to are required; see vitpar convert --help");
  const auto convert = std::map{std::pair{std::string("hf"), huggingface::export_model},
                                {"safetensors", huggingface::export_weights},
                                {"vitpar", huggingface::import_model}}
                           .at(*settings.to);
  std::cout << convert(settings.input[0], *settings.output) << '\n';
}

void generate_command(const config::Settings& settings) {
  require(settings.load.has_value(), "--load is required; see vitpar generate --help");
  const checkpoint::Checkpoint checkpoint(*settings.load);
  const checkpoint::Info& info = checkpoint.info();
  require(info.program == "gpt" && info.settings.contains("num-layers"), checkpoint.path().string(),
          " does not hold a GPT");
  require(settings.tokenizer_type ||
              !(settings.vocab_file || settings.merge_file || settings.tokenizer_model),
          "a tokenizer's files need a --tokenizer-type; leave them out to use the checkpoint's");
  const auto stored_tokenizer = tokenizer_of(info);
  const auto tokenizer = settings.tokenizer_type ? open_tokenizer(settings) : stored_tokenizer;
  require(tokenizer != nullptr, checkpoint.path().string(),
          " has no tokenizer; name the one of its data with --tokenizer-type");
  if (const auto difference =
          stored_tokenizer ? data::first_difference(*tokenizer, *stored_tokenizer) : std::nullopt) {
    throw InputError(
        fmt::format("this is not the checkpoint's tokenizer: its {}; without a tokenizer's flags, "
                    "the checkpoint's is used",
                    *difference));
  }

  const auto stored = built_in_settings(info);
  const GenerationPlan plan = plan_generation(settings, info, stored, *tokenizer);
  std::cerr << plan.notes;
  const dist::World world({}, world_options(settings));
  prepare_process(settings, {}, world.device());
  if (const std::string line = agreed_kernels(settings, world); !line.empty()) {
    std::cerr << line << '\n';  // the standard output is for the text alone
  }
  models::Gpt model(gpt_options(stored),
                    {.mesh = dist::Mesh(world), .dtype = compute_type(settings)});
  model.eval();
  checkpoint.restore(model);
  std::cout << follow_plan(model, *tokenizer, plan, settings) << '\n';
}

}  // namespace vitpar::train
