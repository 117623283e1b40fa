// Opens the tokens and the tokenizer of pretrain_gpt, and checks them against a checkpoint's.

#include "vitpar/tasks/language_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common.h"
#include "row_dataset.h"
#include "sample_text.h"
#include "tokenizer_choice.h"
#include "translate/data.h"
#include "translate/stored.h"
#include "vitpar/train/trainer.h"

namespace vitpar::tasks {
namespace {

using data::Split;
using train::Setup;
using train::Start;

constexpr double kMostUsefulEpochs = 4;

// Takes the end-of-document token from the user, the token files, the checkpoint or the tokenizer,
// in this order. Returns -1 if there is none.
int64_t choose_eod(Setup& setup, const data::TokenData& tokens, const SharedTokenizer& stored) {
  const int64_t usual = tokens.tokenizer() ? tokens.tokenizer()->info().eod.value_or(-1) : -1;
  const auto& recorded = tokens.recorded_eods();
  auto& chosen = setup.settings.eod_id;
  if (!setup.start.resumes && !config::is_from_user(setup.start.settings, "eod-id") &&
      !recorded.empty()) {
    require(recorded.size() == 1,
            fmt::format(
                "the token files end their documents with the tokens {}; choose one with --eod-id",
                fmt::join(recorded, " and ")));
    if (const int64_t id = *recorded.begin(); id != chosen.value_or(usual)) {
      chosen = id;
      setup.notes.push_back(
          fmt::format("documents end with the token {}, as in the token files", id));
    }
  }
  // An export must name the end of a tokenizer that has replaced the checkpoint's.
  if (!chosen && usual >= 0 && stored && stored->info().eod != usual) {
    chosen = usual;
  }
  return chosen.value_or(usual);
}

std::optional<std::vector<std::string>> compare_tokens(const data::TokenData& tokens,
                                                       const checkpoint::Info& info) {
  const uint64_t own = info.format == 1 ? tokens.fingerprint_of_format_1() : tokens.fingerprint();
  return info.data_fingerprint == fingerprint_text(own) ? std::optional(std::vector<std::string>())
                                                        : std::nullopt;
}

// An evaluation of a run's own data may include what was trained on, but only if the user asks for
// that. It has not opened the train share, and may have another sequence length.
void check_own_tokens(Setup& setup, const SharedTokenizer& tokenizer) {
  const Start& start = setup.start;
  const checkpoint::Info& info = start.checkpoint->info();
  const auto trained = [](const std::string& split) {
    return data::SplitWeights(split).range(Split::train, int64_t{1} << 30).size();
  };
  if (trained(start.settings.split) < trained(start.stored.split)) {
    setup.notes.push_back(
        fmt::format("the run trained on a part of what --split {} scores", start.settings.split));
  }
  if (info.data_fingerprint.empty()) {
    return;
  }
  auto options = train::token_options(start.stored, config::derive(start.stored, 1));
  options.paths = start.settings.data_path;
  options.samples = {info.planned_samples, 0, 0};
  options.tokenizer = tokenizer;
  options.counts_only = true;
  std::optional<std::vector<std::string>> differences;
  try {
    differences = compare_tokens(data::TokenData(options), info);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): they have become too short
  }
  train::require_same_data(setup, differences);
}

void add_notes(Setup& setup, const data::TokenData& tokens) {
  const config::Settings& s = setup.settings;
  setup.notes.insert(setup.notes.end(), tokens.notes().begin(), tokens.notes().end());
  if (s.skip_train && !s.data_path.empty()) {
    setup.notes.push_back(
        fmt::format("evaluating on the valid and test shares of {}, by --split {}",
                    fmt::join(s.data_path, " "), s.split));
  }
  const double epochs = static_cast<double>(setup.start.resolved.train_samples) /
                        static_cast<double>(tokens.epoch_size(Split::train));
  if (!s.skip_train && epochs > kMostUsefulEpochs) {
    setup.notes.push_back(
        fmt::format("advice: the run goes over its data {:.1f} times; beyond about 4, a language "
                    "model gains little and memorises",
                    epochs));
  }
}

std::shared_ptr<const train::Dataset> open_tokens(Setup& setup) {
  const Start& start = setup.start;
  const config::Settings& s = start.settings;
  const auto stored = start.checkpoint ? train::tokenizer_of(start.checkpoint->info()) : nullptr;
  auto options = train::token_options(s, start.resolved);
  options.tokenizer = choose_tokenizer(setup, stored);
  options.text_may_be_bytes = !start.checkpoint;
  options.reads_whole_splits = true;
  options.splits_are_optional = !config::is_from_user(s, "split");
  options.counts_only = s.is_dry();
  const data::TokenData tokens(options);

  const auto tokenizer = tokens.tokenizer();
  require_rows_for(tokenizer, stored, start);
  choose_companions(setup);
  check_sample_prompt(s, tokenizer, tokens.vocab_size());
  const int64_t eod = choose_eod(setup, tokens, stored);
  require(eod < tokens.vocab_size(), "--eod-id ", eod, " is not below the vocabulary size ",
          tokens.vocab_size());
  require(eod >= 0 || !(s.eod_mask_loss || s.reset_attention_mask || s.reset_position_ids),
          "this tokenizer has no known end-of-document token; give --eod-id");
  setup.settings.vocab_size = tokens.vocab_size();
  train::store_tokenizer(tokenizer, setup.info);
  add_notes(setup, tokens);
  if (scores_own_data(start)) {
    check_own_tokens(setup, tokenizer);
  }
  require(
      !only_evaluates(s) || tokens.epoch_size(Split::valid) + tokens.epoch_size(Split::test) > 0,
      kNothingToEvaluate,
      "name a held-out file with --valid-data-path, or give --split a second share");
  return std::make_shared<TokenDataset>(
      tokens, *s.seq_length,
      DocumentOptions{eod, s.eod_mask_loss, s.reset_attention_mask || s.reset_position_ids});
}

std::vector<std::string> assume_tokens(config::Settings& s) {
  std::vector<std::string> unchecked;
  for (const auto& file : {s.vocab_file, s.merge_file, s.tokenizer_model}) {
    if (unchecked.empty() && file && !io::names_data(*file)) {
      unchecked.push_back(fmt::format("the tokenizer, since {} is not here", *file));
    }
  }
  if (unchecked.empty() && s.tokenizer_type && s.tokenizer_type != "Byte" && !s.vocab_file &&
      !s.tokenizer_model) {
    unchecked.emplace_back("the tokenizer, since no file is named");
  }
  const std::string data = absent_data(s);
  if (unchecked.empty() && data.empty()) {
    return {};
  }
  if (unchecked.empty() && s.tokenizer_type && !s.vocab_size) {
    s.vocab_size = train::open_tokenizer(s)->info().vocab_size;
  }
  unchecked.push_back(data.empty() ? "the data, for want of the tokenizer" : data);
  assume_sizes({{"vocab-size", &s.vocab_size, 50257}}, unchecked);
  return unchecked;
}

// --sample-tokens.
class TextSample : public train::Epilogue {
 public:
  explicit TextSample(train::Trainer& trainer)
      : task_(dynamic_cast<LanguageModel*>(&trainer.task())) {
    require(task_ != nullptr,
            "--sample-tokens needs a task that derives from tasks::LanguageModel");
  }

  void run(train::Trainer& trainer) override {
    const config::Settings& s = trainer.settings();
    const auto tokenizer = train::tokenizer_of(trainer.setup().info);
    const models::Gpt& gpt = task_->gpt();
    const optim::AveragedWeights average(trainer.optimizer());
    trainer.task().eval();
    const auto ids = encode_prompt(*tokenizer, s.sample_prompt, gpt.options().vocab_size);
    const auto added = models::generate(
        gpt, ids,
        {.tokens = s.sample_tokens, .context = *s.seq_length, .seed = trainer.run().seed});
    text_ = continued_text(*tokenizer, s.sample_prompt, ids, added);
  }

  std::string write() override { return "sample:\n" + text_; }

 private:
  LanguageModel* task_;
  std::string text_;
};

}  // namespace

std::string TokenDataset::fingerprint() const { return fingerprint_text(tokens_.fingerprint()); }

std::optional<std::vector<std::string>> TokenDataset::compare_with(
    const checkpoint::Info& info) const {
  return compare_tokens(tokens_, info);
}

train::Recipe gpt_recipe(std::string name) {
  return {
      .name = std::move(name),
      .dataset =
          [](Setup& setup) { return setup.settings.sft ? open_rows(setup) : open_tokens(setup); },
      .task =
          [](const Setup& setup, const nn::Scope& scope) {
            return std::make_shared<LanguageModel>(scope, train::gpt_options(setup.settings),
                                                   setup.settings);
          },
      .epilogue =
          [](train::Trainer& trainer) {
            return trainer.settings().sample_tokens > 0 ? std::make_unique<TextSample>(trainer)
                                                        : nullptr;
          },
      .assume_data = assume_tokens,
      .base = config::Program::gpt};
}

}  // namespace vitpar::tasks
