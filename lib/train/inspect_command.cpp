#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include <filesystem>
#include "commands.h"
#include "translate.h"

namespace vitpar::train {
namespace {

void print_token_samples(const config::Settings& settings, const config::Resolved& resolved,
                         Span samples) {
  require(settings.seq_length && resolved.train_iters > 0,
          "the order of the samples depends on --seq-length and on --train-iters or "
          "--train-samples; give the run's");
  auto options = token_options(settings, resolved);
  options.samples[1] = options.samples[2] = 0;
  if (!options.tokenizer && !options.vocab_size) {
    options.vocab_size = INT64_MAX;
  }
  const data::TokenData tokens(options);
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const auto row = tokens.read(data::Split::train, sample, 1);
    const std::span ids(row.const_data_ptr<int64_t>(), row.numel());
    std::cout << data::printable(
        fmt::format("--- sample {}: {}\n{}\n", sample, tokens.locate(data::Split::train, sample),
                    tokens.tokenizer() ? tokens.tokenizer()->decode(ids)
                                       : fmt::format("{}", fmt::join(ids, " "))));
  }
}

void print_image_samples(const config::Settings& settings, Span samples) {
  auto options = image_options(settings);
  options.patch_size = 1;
  options.mean = {0};
  options.stddev = {1};
  const data::ImageData images(options);
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const int64_t label = images.label(data::Split::train, sample);
    std::cout << data::printable(fmt::format(
        "sample {}: {}, label {}{}\n", sample, images.locate(data::Split::train, sample), label,
        images.class_names().empty() ? "" : " " + images.class_names()[label]));
  }
}

void inspect_checkpoint(const checkpoint::Checkpoint& checkpoint, const config::Settings& given) {
  if (!given.iteration) {
    const auto all = checkpoint::list_checkpoints(given.data_path[0]);
    std::cout << checkpoint.verify()
              << (all.size() > 1
                      ? concat("earlier     ", all.size() - 1, ", from ",
                               all[0].filename().string(), " on; name one to verify it\n")
                      : "");
    return;
  }
  const checkpoint::Info& info = checkpoint.info();
  require(info.optimizer.has_value(), checkpoint.path().string(), " is not from a run");
  const auto settings = config::settings_from(info.program, info.settings);
  auto resolved = config::derive(settings, 1);
  const int64_t batch = resolved.global_batch_size;
  const Span samples =
      Span{-batch, 0}.shifted(info.consumed_samples + (*given.iteration - info.iteration) * batch);
  resolved.planned_samples = info.planned_samples;
  resolved.train_samples = std::max(samples.end, resolved.train_samples);
  info.program == config::Program::vit ? print_image_samples(settings, samples)
                                       : print_token_samples(settings, resolved, samples);
}

}  // namespace

void inspect_command(config::Settings settings) {
  const auto& paths = settings.data_path;
  require(!paths.empty() || (settings.iteration && !settings.train_data_path.empty()),
          "a path is missing; see vitpar inspect --help");
  std::error_code ignored;
  // Megatron-LM keeps a cache in a folder that is named as the prefix.
  const bool images = !paths.empty() && std::filesystem::is_directory(paths[0], ignored) &&
                      !std::filesystem::exists(paths[0] + ".idx", ignored);
  if (const auto found = images ? checkpoint::find_checkpoint(paths[0]) : std::nullopt) {
    inspect_checkpoint(checkpoint::Checkpoint(*found), settings);
    return;
  }
  settings.program = images ? config::Program::vit : config::Program::gpt;
  if (!settings.iteration) {
    const auto tokenizer = open_tokenizer(settings);
    for (const std::string& path : paths) {
      auto options = image_options(settings);
      options.folder = path;
      std::cout << (images ? data::describe_images(options)
                           : data::describe_tokens(path, tokenizer, settings.vocab_size));
    }
    return;
  }
  require(settings.global_batch_size.has_value(),
          "--iteration needs the run's --global-batch-size");
  const auto resolved = config::derive(settings, 1);
  require(resolved.train_iters == 0 || settings.iteration <= resolved.train_iters, "--iteration ",
          *settings.iteration, " is beyond the run's ", resolved.train_iters);
  const int64_t batch = resolved.global_batch_size;
  const Span samples = Span{-batch, 0}.shifted(*settings.iteration * batch);
  images ? print_image_samples(settings, samples)
         : print_token_samples(settings, resolved, samples);
}

}  // namespace vitpar::train
