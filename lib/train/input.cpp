// Opening a run's data, and completing its settings from them.

#include "vitpar/train/input.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "../checkpoint/companions.h"
#include "../data/files.h"
#include "same_data.h"
#include "sample_text.h"
#include "translate.h"

namespace vitpar::train {
namespace {

// A published model may lack rows for its own added tokens. A run's new ones are meant to be used.
void require_rows_for(const data::Tokenizer& tokenizer, const Start& start) {
  const config::Settings& s = start.settings;
  const auto stored = start.checkpoint ? start.checkpoint->info().tokenizer : nullptr;
  const auto& own = tokenizer.info();
  const int64_t needed =
      stored && own.vocab_size <= stored->info().vocab_size ? own.least_vocab_size : own.vocab_size;
  require(
      s.vocab_size.value_or(needed) >= needed, "--vocab-size ", s.vocab_size.value_or(0),
      config::is_from_checkpoint(s, "vocab-size") ? " (from the checkpoint)" : "",
      " is below the tokenizer's ", needed, " ids",
      start.checkpoint ? "; a stored embedding cannot grow, so resize it before the import" : "");
}

// In this order: the user's, that of the token files, the checkpoint's and the tokenizer's.
void choose_eod(const Start& start, Input& input) {
  const auto tokenizer = input.tokens->tokenizer();
  const int64_t usual = tokenizer ? tokenizer->info().eod.value_or(-1) : -1;
  const auto& recorded = input.tokens->recorded_eods();
  auto& chosen = input.settings.eod_id;
  if (!start.resumes && !config::is_from_user(start.settings, "eod-id") && !recorded.empty()) {
    require(recorded.size() == 1,
            fmt::format(
                "the token files end their documents with the tokens {}; choose one with --eod-id",
                fmt::join(recorded, " and ")));
    if (const int64_t id = *recorded.begin(); id != chosen.value_or(usual)) {
      chosen = id;
      input.notes.push_back(concat("documents end with the token ", id, ", as in the token files"));
    }
  }
  // An export must name the end of a tokenizer that has replaced the checkpoint's.
  const auto stored = start.checkpoint ? start.checkpoint->info().tokenizer : nullptr;
  if (!chosen && usual >= 0 && stored && stored->info().eod != usual) {
    chosen = usual;
  }
  input.eod = chosen.value_or(usual);
}

void open_tokens(const Start& start, Input& input) {
  const config::Settings& s = start.settings;
  config::Settings without_tokenizer = s;
  without_tokenizer.tokenizer_type.reset();
  auto options = token_options(without_tokenizer, start.resolved);
  options.tokenizer = choose_tokenizer(start, input);
  options.text_may_be_bytes = !start.checkpoint;
  options.reads_whole_splits = true;
  options.splits_are_optional = !config::is_from_user(s, "split");
  options.counts_only = s.dry_run;
  const data::TokenData& tokens = input.tokens.emplace(options);
  const auto tokenizer = tokens.tokenizer();
  if (tokenizer && tokenizer->info().type != "Byte") {
    require_rows_for(*tokenizer, start);
  }
  if (std::error_code ignored;
      !start.resumes && s.tokenizer_type == "HFTokenizer" &&
      std::filesystem::is_directory(s.tokenizer_model.value_or(""), ignored)) {
    checkpoint::adopt_tokenizer_files(*s.tokenizer_model, input.info.companions);
  }
  if (s.sample_tokens > 0) {
    require(tokenizer != nullptr,
            "--sample-tokens needs a --tokenizer-type, or a text file as --data-path");
    encode_prompt(*tokenizer, s.sample_prompt, tokens.vocab_size());
  }
  choose_eod(start, input);
  require(input.eod < tokens.vocab_size(), "--eod-id ", input.eod,
          " is not below the vocabulary size ", tokens.vocab_size());
  require(input.eod >= 0 || !(s.eod_mask_loss || s.reset_attention_mask || s.reset_position_ids),
          "this tokenizer has no known end-of-document token; give --eod-id");
  input.settings.vocab_size = tokens.vocab_size();
  input.info.tokenizer = tokenizer;
  input.notes.insert(input.notes.end(), tokens.notes().begin(), tokens.notes().end());
  input.info.data_fingerprint = fmt::format("{:016x}", tokens.fingerprint());
}

void open_images(const Start& start, at::Device device, Input& input) {
  auto options = image_options(start.settings, device);
  if (start.checkpoint && (start.settings.skip_train || start.resumes)) {
    options.known_classes = start.checkpoint->info().class_names;
    options.classes_may_be_renamed = !start.checkpoint->info().optimizer;
  }
  // A run's settings.yaml repeats the model's values, and only a flag says that they are meant.
  const auto is_the_models = [&](const std::string& name) {
    const config::Settings& given = start.settings;
    const auto origin = given.origins.find(name);
    const auto& stored = start.checkpoint->info().settings;
    return config::is_from_checkpoint(given, name) ||
           (origin != given.origins.end() && !origin->second.place.empty() &&
            stored.contains(name) && stored.at(name) == config::values_of(given)[name]);
  };
  options.checks_scale = start.checkpoint && !start.resumes &&
                         (is_the_models("data-mean") || is_the_models("data-std"));
  options.normalisation_is_stored = options.needs_train_part = start.resumes;
  const data::ImageData& images = input.images.emplace(options);
  const auto& extent = images.geometry().extent;
  config::Settings& s = input.settings;
  s.img_d = extent.size() == 3 ? std::optional(extent[0]) : std::nullopt;
  s.img_h = extent[extent.size() - 2];
  s.img_w = extent.back();
  s.num_channels = images.geometry().channels;
  s.num_classes = images.geometry().classes;
  s.data_mean = images.mean();
  s.data_std = images.stddev();
  input.notes = images.notes();
  input.info.raw_values = images.has_raw_values();
  input.info.class_names = images.class_names();
  input.info.data_fingerprint = fmt::format("{:016x}", images.fingerprint());
}

void require_something_to_evaluate(const Input& input) {
  using data::Split;
  constexpr std::string_view kNothing = "--skip-train has nothing to evaluate: ";
  require(input.settings.eval_iters != 0, kNothing, "--eval-iters is 0; -1 takes a whole split");
  if (input.tokens) {
    require(input.tokens->epoch_size(Split::valid) + input.tokens->epoch_size(Split::test) > 0,
            kNothing,
            "name a held-out file with --valid-data-path, or give --split a second share");
    return;
  }
  const int64_t size = input.images->size(Split::valid);
  require(size > 0, kNothing, "the data have no part named valid, val or test");
  std::vector<int64_t> unlabelled;
  for (int64_t sample = 0; sample < size; ++sample) {
    if (input.images->label(Split::valid, sample) < 0) {
      unlabelled.push_back(sample);
    }
  }
  require(std::ssize(unlabelled) < size, kNothing,
          "no image is in a folder with a class's name; --predictions-file needs none");
  if (!unlabelled.empty()) {
    throw InputError(data::printable(
        concat("the score would leave out ", unlabelled.size(), " of the ", size,
               " images, such as ", input.images->locate(Split::valid, unlabelled[0]),
               ", since their folders are none of the model's classes; rename or move those, or "
               "give --predictions-file")));
  }
}

// A path that the user never typed needs a word on where it comes from.
void require_stored_paths(const config::Settings& settings) {
  for (const auto& [name, words] : config::values_of(settings)) {
    const bool is_opened = !settings.skip_train || name != "train-data-path";
    if (name.ends_with("data-path") && is_opened && config::is_from_checkpoint(settings, name)) {
      require(data::names_data(words.back()), "the checkpoint's --", name, " ", words.back(),
              " is not there; say with --", name, " where the data are now");
    }
  }
}

}  // namespace

Input open_input(const Start& start, at::Device device) {
  Input input{config::pinned(start.settings, start.resolved), start.progress};
  require_stored_paths(start.settings);
  if (start.settings.program == config::Program::gpt) {
    open_tokens(start, input);
  } else {
    open_images(start, device, input);
  }
  if (start.checkpoint) {
    compare_train_data(start, input);
  }
  if (start.checkpoint && !start.resumes && input.images) {
    match_head(start, input);
  }
  if (const config::Settings& s = start.settings;
      s.skip_train && s.sample_tokens == 0 && !s.predictions_file) {
    require_something_to_evaluate(input);
  }
  input.info.program = start.settings.program;
  input.info.settings = config::values_of(input.settings);
  return input;
}

}  // namespace vitpar::train
