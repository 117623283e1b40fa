// Chooses between a run's own tokenizer and its checkpoint's, and checks the choice.

#include "tokenizer_choice.h"

#include "chat/chat_template.h"
#include "huggingface/companions.h"
#include "sample_text.h"
#include "translate/data.h"

namespace vitpar::tasks {

SharedTokenizer choose_tokenizer(train::Setup& setup, const SharedTokenizer& stored) {
  const train::Start& start = setup.start;
  const config::Settings& s = start.settings;
  if (stored && s.tokenizer_model && s.tokenizer_model == start.stored.tokenizer_model) {
    return stored;
  }
  auto own = train::open_tokenizer(s);
  if (!own || !stored) {
    return own;
  }
  if (const auto difference = data::first_difference(*own, *stored)) {
    start.refuse({"the tokenizer's " + *difference},
                 "without a tokenizer's flags the run takes the checkpoint's");
  }
  if (!start.resumes) {
    return own;
  }
  const auto ends = [](const data::Tokenizer& tokenizer) {
    return std::tie(tokenizer.info().eod, tokenizer.info().prefix, tokenizer.info().suffix);
  };
  if (ends(*own) != ends(*stored)) {
    setup.notes.emplace_back(
        "the tokenizer's files are now read with other start or end tokens; the run keeps those of "
        "its checkpoint");
  }
  return stored;
}

// A published model may lack rows for its own added tokens. A run's new ones are meant to be used.
void require_rows_for(const SharedTokenizer& tokenizer, const SharedTokenizer& stored,
                      const train::Start& start) {
  if (!tokenizer || tokenizer->info().type == "Byte") {
    return;
  }
  const config::Settings& s = start.settings;
  const auto& own = tokenizer->info();
  const int64_t needed =
      stored && own.vocab_size <= stored->info().vocab_size ? own.least_vocab_size : own.vocab_size;
  require(
      s.vocab_size.value_or(needed) >= needed, "--vocab-size ", s.vocab_size.value_or(0),
      config::is_from_checkpoint(s, "vocab-size") ? " (from the checkpoint)" : "",
      " is below the tokenizer's ", needed, " ids",
      start.checkpoint ? "; a stored embedding cannot grow, so resize it before the import" : "");
}

void choose_companions(train::Setup& setup) {
  const config::Settings& s = setup.start.settings;
  if (std::error_code ignored;
      !setup.start.resumes && s.tokenizer_type == "HFTokenizer" &&
      std::filesystem::is_directory(s.tokenizer_model.value_or(""), ignored) &&
      !config::is_from_checkpoint(s, "tokenizer-model")) {
    huggingface::adopt_tokenizer_files(*s.tokenizer_model, setup.info.companions);
  }
  if (s.chat_template) {
    chat::ChatTemplate::replace(setup.info.companions, *s.chat_template);
  }
}

void check_sample_prompt(const config::Settings& settings, const SharedTokenizer& tokenizer,
                         int64_t vocab_size) {
  if (settings.sample_tokens > 0) {
    require(tokenizer != nullptr,
            "--sample-tokens needs a --tokenizer-type, or a text file as --data-path");
    encode_prompt(*tokenizer, settings.sample_prompt, vocab_size);
  }
}

}  // namespace vitpar::tasks
