// `vitpar inspect`: describes data or a checkpoint, or prints an iteration's samples.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <iostream>
#include <ranges>

#include "commands.h"
#include "config/lengths.h"
#include "inspect_fields.h"
#include "inspect_rows.h"
#include "tasks/row_dataset.h"
#include "translate/data.h"
#include "translate/stored.h"
#include "vitpar/config/roles.h"
#include "vitpar/tasks/field_dataset.h"
#include "vitpar/tasks/image_classifier.h"
#include "vitpar/tasks/language_model.h"

namespace vitpar::train {
namespace {

void print_samples(const data::TokenData& tokens, Span samples) {
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const auto row = tokens.read(Split::train, sample, 1);
    const std::span ids(row.const_data_ptr<int64_t>(), row.numel());
    std::cout << data::printable(
        fmt::format("--- sample {}: {}\n{}\n", sample, tokens.locate(Split::train, sample),
                    tokens.tokenizer() ? tokens.tokenizer()->decode(ids)
                                       : fmt::format("{}", fmt::join(ids, " "))));
  }
}

void print_samples(const data::ImageData& images, Span samples) {
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const int64_t label = images.label(Split::train, sample);
    std::cout << data::printable(
        fmt::format("sample {}: {}{}{}\n", sample, images.locate(Split::train, sample),
                    label < 0 ? "" : fmt::format(", label {}", label),
                    images.class_names().empty() ? "" : " " + images.class_names()[label]));
  }
}

void print_samples(const fields::Samples& all, Span samples) {
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    std::cout << data::printable(
        fmt::format("sample {}: {}\n", sample, all.locate(Split::train, sample)));
  }
}

// A run's settings, with the place of its data and of their tables as they are given now.
config::Settings relocated(const checkpoint::Info& info, const config::Settings& given) {
  for (const auto& [name, origin] : given.origins) {
    require(origin.kind != config::Origin::user || name == "path" || name == "iteration" ||
                name == "row" || name == "data-cache-path" ||
                config::role_of(name).group == config::Role::sources,
            "--", name, " cannot be given with a run's folder, whose checkpoint has the settings");
  }
  auto settings = stored_settings(info, built_in_settings(info));
  if (!given.data_path.empty() || !given.train_data_path.empty()) {
    settings.data_path = given.data_path;
    settings.train_data_path = given.train_data_path;
    settings.target_path = given.target_path.empty() ? settings.target_path : given.target_path;
  }
  settings.data_cache_path = given.data_cache_path;
  settings.chat_template.reset();  // the checkpoint has a copy
  settings.valid_data_path.clear();
  settings.test_data_path.clear();
  settings.eval_iters = 0;
  settings.sample_tokens = 0;
  return settings;
}

// The samples that a run has consumed after the iteration, counted from where its checkpoint
// stands.
int64_t samples_after(const checkpoint::Info& info, int64_t batch, int64_t iteration) {
  int64_t at = info.iteration, samples = info.consumed_samples;
  for (const auto& [last, size] : std::views::reverse(info.earlier_batches)) {
    if (iteration < last) {
      samples -= (at - last) * batch;
      at = last;
      batch = size;
    }
  }
  return samples + (iteration - at) * batch;
}

// Settings that give no length let any iteration pass.
void require_within_run(const config::Settings& settings, int64_t iteration,
                        const config::Standing& standing) {
  const int64_t last = config::derive(settings, 1, standing).train_iters;
  require(last == 0 || iteration <= std::max(last, standing.iteration), "--iteration ", iteration,
          " is beyond the run's ", last);
}

void print_iteration_of_run(const checkpoint::Checkpoint& checkpoint,
                            const config::Settings& given) {
  const checkpoint::Info& info = checkpoint.info();
  const std::string path = checkpoint.path();
  require(info.optimizer.has_value(), path, " is not from a run");
  require(info.program == "gpt" || info.program == "vit", "only the recipe ",
          data::printable(info.program), " knows its data, so --iteration cannot list its samples");
  Start start{.settings = relocated(info, given),
              .checkpoint = checkpoint,
              .resumes = true,
              .stored = stored_settings(info, built_in_settings(info))};
  start.progress.companions = info.companions;
  config::Standing standing{info.iteration, info.consumed_samples};
  config::Resolved& run = start.resolved = config::derive(start.settings, 1, standing);
  const int64_t iteration = *given.iteration;
  const auto samples_until = [&](int64_t last) {
    return last >= info.iteration
               ? run.batches.samples_before(last)
               : samples_after(info, run.batches.batch_of(info.iteration).size(), last);
  };
  require(iteration > info.data_changed_after, "the train data changed after iteration ",
          info.data_changed_after, "; name a checkpoint from before that, with its data");
  // Format 1 did not record its changes of batch.
  require(iteration >= info.iteration || samples_until(0) == 0, "the global batch changed before ",
          path, "; name one that was saved under the batch of iteration ", iteration);
  run.planned_samples = info.planned_samples;
  run.train_samples = std::max(run.train_samples, info.planned_samples);

  const bool is_gpt = start.settings.program == config::Program::gpt;
  const auto dataset =
      set_up(is_gpt ? tasks::gpt_recipe("GPT") : tasks::vit_recipe("ViT"), start).dataset;
  standing.epoch_size = dataset->size(Split::train);
  require_within_run(start.settings, iteration, standing);
  const Span samples{samples_until(iteration - 1), samples_until(iteration)};
  if (start.settings.sft) {
    print_packing(dynamic_cast<const tasks::RowDataset&>(*dataset).rows(), samples);
    return;
  }
  if (const auto* own = dynamic_cast<const tasks::FieldDataset*>(dataset.get())) {
    print_samples(own->samples(), samples);
    return;
  }
  is_gpt ? print_samples(dynamic_cast<const tasks::TokenDataset&>(*dataset).tokens(), samples)
         : print_samples(dynamic_cast<const tasks::ImageDataset&>(*dataset).images(), samples);
}

// The flags need not describe a model.
void print_iteration_of_flags(const config::Settings& settings) {
  require(settings.global_batch_size || !settings.step_batch_size_schedule.empty(),
          "--iteration needs the run's --global-batch-size");
  const auto resolved = config::derive(settings, 1);
  config::require_valid_batches(settings, resolved);
  const int64_t iteration = *settings.iteration;
  const Span samples = resolved.batches.batch_of(iteration - 1);
  if (inspects_fields(settings)) {
    const fields::Samples all = samples_of_flags(settings);
    require_within_run(settings, iteration, {.epoch_size = all.size(Split::train)});
    print_samples(all, samples);
    return;
  }
  if (settings.program == config::Program::vit) {
    auto options = image_options(settings);
    options.patch_size = 1;
    options.mean = {0};
    options.stddev = {1};
    const data::ImageData images(options);
    require_within_run(settings, iteration, {.epoch_size = images.size(Split::train)});
    print_samples(images, samples);
    return;
  }
  if (settings.sft) {
    Setup setup = setup_for_rows(settings);
    const auto dataset = tasks::open_rows(setup);
    require_within_run(setup.settings, iteration, {.epoch_size = dataset->size(Split::train)});
    print_packing(dynamic_cast<const tasks::RowDataset&>(*dataset).rows(), samples);
    return;
  }
  require(settings.seq_length && (resolved.train_iters > 0 || settings.train_epochs),
          "the order of the samples depends on --seq-length and on --train-iters, "
          "--train-samples or --train-epochs; give the run's");
  auto options = token_options(settings, resolved);
  options.tokenizer = open_tokenizer(settings);
  options.samples[1] = options.samples[2] = 0;
  if (!options.tokenizer && !options.vocab_size) {
    options.vocab_size = INT64_MAX;
  }
  const data::TokenData tokens(options);
  require_within_run(settings, iteration, {.epoch_size = tokens.epoch_size(Split::train)});
  print_samples(tokens, samples);
}

void verify_run(const checkpoint::Checkpoint& latest, const std::string& folder) {
  std::cout << data::printable(latest.verify());
  if (const auto all = checkpoint::list_checkpoints(folder); all.size() > 1) {
    std::cout << fmt::format("earlier     {}, from {} on; name one to verify it\n", all.size() - 1,
                             all[0].filename().string());
  }
}

}  // namespace

void inspect_command(config::Settings settings) {
  const auto paths = settings.path.empty() ? settings.data_path : settings.path;
  require(
      !paths.empty() || ((settings.iteration || settings.sft) && !settings.train_data_path.empty()),
      "a path is missing; see vitpar inspect --help");
  require(settings.row.empty() || !settings.iteration, "give --row or --iteration, not both");
  std::error_code ignored;
  // Megatron-LM keeps a cache in a folder that is named as the prefix.
  const bool is_folder = !paths.empty() && std::filesystem::is_directory(paths[0], ignored) &&
                         !std::filesystem::exists(paths[0] + ".idx", ignored);
  if (const auto found = is_folder ? checkpoint::find_checkpoint(paths[0]) : std::nullopt) {
    require(paths.size() == 1, paths[0], " is a run's folder; inspect it alone");
    if (settings.path.empty()) {
      settings.data_path.clear();
    }
    const checkpoint::Checkpoint checkpoint(*found);
    if (!settings.row.empty()) {
      const Start start{.settings = relocated(checkpoint.info(), settings),
                        .checkpoint = checkpoint,
                        .resumes = true};
      print_rows({start, start.settings, checkpoint.info()}, settings.row);
      return;
    }
    settings.iteration ? print_iteration_of_run(checkpoint, settings)
                       : verify_run(checkpoint, paths[0]);
    return;
  }
  require(settings.data_path.empty() || settings.data_path == paths, "both ",
          paths.empty() ? "" : paths[0], " and --data-path name the data; give one of them");
  settings.data_path = paths;
  const bool are_fields = inspects_fields(settings);
  settings.program = is_folder || are_fields ? config::Program::vit : config::Program::gpt;
  if (settings.iteration) {
    print_iteration_of_flags(settings);
    return;
  }
  if (!settings.row.empty()) {
    print_rows(setup_for_rows(settings), settings.row);
    return;
  }
  if (settings.sft) {
    Setup setup = setup_for_rows(settings);
    tasks::open_rows(setup);
    std::cout << data::printable(fmt::format("{}\n", fmt::join(setup.notes, "\n")));
    return;
  }
  if (are_fields) {
    print_fields(settings);
    return;
  }
  const auto tokenizer = open_tokenizer(settings);
  for (const std::string& path : paths) {
    auto options = image_options(settings);
    options.folder = path;
    std::cout << (is_folder ? data::describe_images(options)
                            : data::describe_tokens(path, tokenizer, settings.vocab_size));
  }
}

}  // namespace vitpar::train
