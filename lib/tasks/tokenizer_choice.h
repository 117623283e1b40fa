#pragma once

// The tokenizer of a language model's run, and the files that go with it.

#include "vitpar/data/tokenizer.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

using SharedTokenizer = std::shared_ptr<const data::Tokenizer>;

// Returns the tokenizer of the settings, or the checkpoint's; null if neither has one.
SharedTokenizer choose_tokenizer(train::Setup& setup, const SharedTokenizer& stored);

// Throws if the model's embedding is too small for the tokenizer, which may be null.
void require_rows_for(const SharedTokenizer& tokenizer, const SharedTokenizer& stored,
                      const train::Start& start);

// Gives the run's checkpoints the files of --tokenizer-model's folder, and --chat-template.
void choose_companions(train::Setup& setup);

// Throws now if --sample-tokens would fail after the training.
void check_sample_prompt(const config::Settings& settings, const SharedTokenizer& tokenizer,
                         int64_t vocab_size);

}  // namespace vitpar::tasks
