// `vitpar convert` and `vitpar generate`.

#include <iostream>

#include "agreement.h"
#include "commands.h"
#include "machine.h"
#include "sample_text.h"
#include "translate.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/convert.h"

namespace vitpar::train {

void convert_command(const config::Settings& settings) {
  require(settings.input.size() == 1 && settings.output && settings.to,
          "one --input, --output and --to are required; see vitpar convert --help");
  const auto convert = std::map{std::pair{std::string("hf"), checkpoint::export_model},
                                {"safetensors", checkpoint::export_weights},
                                {"vitpar", checkpoint::import_model}}
                           .at(*settings.to);
  std::cout << convert(settings.input[0], *settings.output) << '\n';
}

void generate_command(const config::Settings& settings) {
  require(settings.load.has_value(), "--load is required; see vitpar generate --help");
  const checkpoint::Checkpoint checkpoint(*settings.load);
  const checkpoint::Info& info = checkpoint.info();
  require(info.program == config::Program::gpt && info.settings.contains("num-layers"),
          checkpoint.path().string(), " does not hold a GPT");
  require(settings.tokenizer_type ||
              !(settings.vocab_file || settings.merge_file || settings.tokenizer_model),
          "a tokenizer's files need a --tokenizer-type; leave them out to use the checkpoint's");
  const auto tokenizer = settings.tokenizer_type ? open_tokenizer(settings) : info.tokenizer;
  require(tokenizer != nullptr, checkpoint.path().string(),
          " has no tokenizer; name the one of its data with --tokenizer-type");

  auto stored = config::settings_from(info.program, info.settings);
  stored.recompute_granularity.reset();
  const dist::World world({}, world_options(settings));
  prepare_process(settings, {}, world.device());
  if (const std::string line = agreed_kernels(settings, world); !line.empty()) {
    std::cerr << line << '\n';  // the standard output is for the text alone
  }
  models::Gpt model(gpt_options(stored, config::derive(stored, 1)),
                    {.mesh = dist::Mesh(world), .dtype = compute_type(settings)});
  model.eval();
  checkpoint.read(checkpoint::slices_of(model.named_parameters()));
  std::cout << continue_text(model, *tokenizer, settings.prompt.value_or(""),
                             {.tokens = settings.max_new_tokens,
                              .context = stored.seq_length.value_or(0),
                              .temperature = settings.temperature,
                              .top_k = settings.top_k,
                              .stop = stored.eod_id ? stored.eod_id : tokenizer->info().eod,
                              .seed = static_cast<uint64_t>(settings.seed)})
            << '\n';
}

}  // namespace vitpar::train
