#pragma once

// How `vitpar generate` chooses tokens and where it stops, with the meanings that transformers
// gives to the keys of generation_config.json.

#include <cmath>
#include <map>
#include <span>

#include "generation_text.h"
#include "vitpar/checkpoint/contents.h"
#include "vitpar/config/values.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::train {

struct GenerationPlan {
  using Ids = std::vector<int64_t>;

  // Returns how many tokens may follow a prompt of this size.
  int64_t tokens_after(int64_t prompt_size) const;
  // Applies the plan's penalties and filters to the logits of the token after `text`, which starts
  // with the prompt. The caller then draws the token.
  void adjust(std::span<const int64_t> text, int64_t prompt_size, std::span<double> logits) const;

  std::string notes;    // lines on what was taken from the model
  int64_t context = 0;  // the most tokens that the model sees at a time

  std::optional<int64_t> start;  // the token that stands for an empty prompt
  Ids ends;
  StopStrings stops;
  double max_seconds = INFINITY;
  int64_t max_new_tokens = 0;         // ignored if `max_length` is set
  std::optional<int64_t> max_length;  // includes the prompt, as does `min_length`
  std::optional<int64_t> min_new_tokens;
  int64_t min_length = 0;

  std::map<Ids, double> biases;  // of a sequence's last token, when the text ends in its others
  std::vector<Ids> banned;       // sequences whose last token is ruled out after their others
  double repetition_penalty = 1;
  double prompt_reward = 1;         // an inverse repetition penalty on the prompt's tokens
  int64_t unique_ngram = 0;         // no n-gram of this size occurs twice
  int64_t unique_prompt_ngram = 0;  // no n-gram of this size is copied from the prompt
  Ids forced_second, forced_last;
  Ids suppressed, suppressed_first;
  // After this many new tokens, the logits of `ends` gain by this factor with each token.
  std::optional<std::pair<int64_t, double>> end_growth;

  bool samples = true;  // if false, the likeliest token is taken and the fields below are unused
  double temperature = 1;
  std::optional<double> top_h;
  int64_t top_k = 0;
  double top_p = 1, min_p = 0, typical_p = 1, epsilon_cutoff = 0, eta_cutoff = 0;
};

// Builds the plan from the flags and, where they are not given, from an imported model's own
// settings. `stored` are the checkpoint's settings. Throws an InputError that names any key which
// vitpar cannot follow.
GenerationPlan plan_generation(const config::Settings& flags, const checkpoint::Info& info,
                               const config::Settings& stored, const data::Tokenizer& tokenizer);

}  // namespace vitpar::train
