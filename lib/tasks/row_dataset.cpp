// Opens the data of --sft from a run's settings, and writes their samples as tensors.

#include "row_dataset.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "common.h"
#include "process/machine.h"
#include "tokenizer_choice.h"
#include "translate/stored.h"
#include "vitpar/ops/softmax_shard.h"

namespace vitpar::tasks {
namespace {

// The date that Llama 3.1's template has built in.
constexpr const char* kTrainingDate = "2024-07-26";

chat::RowOptions row_options(const config::Settings& s) {
  return {.paths = s.data_path,
          .split = s.split,
          .split_paths = {s.skip_train ? std::vector<std::string>() : s.train_data_path,
                          s.valid_data_path, s.test_data_path},
          .seq_length = s.seq_length.value(),
          .long_rows = s.long_rows,
          .seed = static_cast<uint64_t>(s.seed),
          .workers = train::usable_cores()};
}

// A model whose template ends a turn with another token than its tokenizer's would never stop.
// Returns whether the end token has changed.
bool adopt_turn_end(train::Setup& setup, const chat::RowEncoder& encoder,
                    const chat::RowData& rows) {
  using Form = chat::Row::Form;
  if (setup.start.resumes || setup.settings.skip_train || !rows.has(Form::conversation) ||
      config::is_from_user(setup.start.settings, "eod-id")) {
    return false;
  }
  const auto& tokenizer = *encoder.tokenizer();
  auto& chosen = setup.settings.eod_id;
  if (const auto end = encoder.turn_end();
      end && *end != chosen.value_or(tokenizer.info().eod.value_or(-1))) {
    chosen = *end;
    setup.notes.push_back(fmt::format("the model's end token is now {}, which ends an answer",
                                      data::printable(tokenizer.name_of(*end))));
    return true;
  }
  return false;
}

// What is held out is only known to be unseen if the run's own rows are still the same.
void check_own_rows(train::Setup& setup, const chat::RowEncoder& encoder) {
  const train::Start& start = setup.start;
  if (start.settings.split != start.stored.split) {
    setup.notes.push_back(
        fmt::format("the run had --split {}, and may have trained on what {} scores",
                    start.stored.split, start.settings.split));
  }
  auto options = row_options(start.stored);
  options.paths = start.settings.data_path;
  train::require_same_data(setup,
                           RowDataset(encoder, options).compare_with(start.checkpoint->info()));
}

}  // namespace

train::Batch RowDataset::read(const train::Request& request) const {
  const int64_t count = request.samples.size();
  train::Batch batch{.inputs = {at::zeros({count, length_}, at::kLong)},
                     .targets = {at::full({count, length_}, ops::kIgnoreTarget, at::kLong)},
                     .lengths = at::zeros({count}, at::kLong),
                     .documents = at::zeros({count, length_}, at::kLong)};
  auto inputs = batch.inputs[0].accessor<int64_t, 2>();
  auto targets = batch.targets[0].accessor<int64_t, 2>();
  auto documents = batch.documents.accessor<int64_t, 2>();
  auto lengths = batch.lengths.accessor<int64_t, 1>();
  for (int64_t sample = 0; sample < count; ++sample) {
    int64_t at = 0, document = 0;
    for (const chat::Passage* passage :
         rows_.sample(request.split, request.samples.begin + sample)) {
      ++document;
      for (int64_t i = 0; i < passage->length(); ++i, ++at) {
        inputs[sample][at] = passage->ids[i];
        documents[sample][at] = document;
        if (passage->is_trained[i + 1]) {
          targets[sample][at] = passage->label(i + 1);
        }
      }
    }
    lengths[sample] = at;
  }
  return batch;
}

int64_t RowDataset::count_targets(data::Split split, Span samples) const {
  int64_t count = 0;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    for (const chat::Passage* passage : rows_.sample(split, sample)) {
      count += passage->targets();
    }
  }
  return count;
}

std::string RowDataset::fingerprint() const { return fingerprint_text(fingerprint_); }

chat::RowEncoder open_row_encoder(train::Setup& setup) {
  const train::Start& start = setup.start;
  config::Settings& s = setup.settings;
  const auto stored = start.checkpoint ? train::tokenizer_of(start.checkpoint->info()) : nullptr;
  auto tokenizer = choose_tokenizer(setup, stored);
  if (const auto bytes = data::Tokenizer::open();
      !tokenizer && !start.checkpoint && s.vocab_size.value_or(256) == bytes->info().vocab_size) {
    tokenizer = bytes;
  }
  require(tokenizer || s.vocab_size, "--sft needs a --tokenizer-type, or a --vocab-size for ids");
  require_rows_for(tokenizer, stored, start);
  choose_companions(setup);
  train::store_tokenizer(tokenizer, setup.info);
  s.vocab_size = s.vocab_size ? s.vocab_size : tokenizer->info().vocab_size;
  check_sample_prompt(s, tokenizer, *s.vocab_size);
  const auto eod = s.eod_id || !tokenizer ? s.eod_id : tokenizer->info().eod;
  const chat::ChatOptions options{s.chat_template_kwargs.value_or(""),
                                  s.chat_date.value_or(kTrainingDate)};
  return {tokenizer, *s.vocab_size, eod, [tokenizer, options, files = setup.info.companions] {
            const auto found = chat::ChatTemplate::among(files, *tokenizer, options);
            require(found.has_value(),
                    "the model has no chat template for these messages; give --chat-template FILE");
            return *found;
          }};
}

std::shared_ptr<const train::Dataset> open_rows(train::Setup& setup) {
  const train::Start& start = setup.start;
  config::Settings& s = setup.settings;
  // Rows are too few to hold any out unasked.
  const bool has_own_split =
      (start.resumes || scores_own_data(start)) && !start.stored.data_path.empty();
  if (!s.data_path.empty() && !has_own_split && !config::is_from_user(s, "split")) {
    config::set_value(s, "split", {s.skip_train ? "0,1" : "1,0,0"}, {config::Origin::derived});
  }
  const chat::RowEncoder encoder = open_row_encoder(setup);
  auto dataset = std::make_shared<RowDataset>(encoder, row_options(s));
  // Completions end with the new token too, so they must be encoded again.
  if (adopt_turn_end(setup, encoder, dataset->rows()) &&
      dataset->rows().has(chat::Row::Form::text)) {
    dataset = std::make_shared<RowDataset>(encoder.ending_with(s.eod_id), row_options(s));
  }
  std::ranges::move(dataset->rows().describe(), std::back_inserter(setup.notes));
  require(!only_evaluates(s) ||
              dataset->size(data::Split::valid) + dataset->size(data::Split::test) > 0,
          kNothingToEvaluate, "name a held-out file with --valid-data-path");
  if (scores_own_data(start) && start.stored.sft) {
    check_own_rows(setup, encoder);
  }
  return dataset;
}

}  // namespace vitpar::tasks
