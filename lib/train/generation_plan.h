#pragma once

// How `vitpar generate` chooses tokens and where it stops, with the meanings that transformers
// gives to the keys of generation_config.json.

#include <cmath>
#include <map>
#include <span>

#include "vitpar/checkpoint/contents.h"

namespace vitpar::train {

struct GenerationPlan {
  using Ids = std::vector<int64_t>;

  // How many tokens may follow a prompt of this size.
  int64_t tokens_after(int64_t prompt_size) const;
  // Applies all but the draw to the logits of the token after `text`, which starts with the prompt.
  void adjust(std::span<const int64_t> text, int64_t prompt_size, std::span<double> logits) const;

  std::string notes;    // lines on what was taken from the model
  int64_t context = 0;  // the most tokens that the model sees at a time

  std::optional<int64_t> start;  // the token that stands for an empty prompt
  Ids ends;
  std::vector<std::string> stop_strings;
  double max_seconds = INFINITY;
  int64_t max_new_tokens = 0;         // counts unless there is a max_length
  std::optional<int64_t> max_length;  // with the prompt, as is min_length
  std::optional<int64_t> min_new_tokens;
  int64_t min_length = 0;

  std::map<Ids, double> biases;  // of a sequence's last token, after the others
  std::vector<Ids> banned;       // likewise
  double repetition_penalty = 1;
  double prompt_reward = 1;         // the inverse of such a penalty, on the prompt's tokens
  int64_t unique_ngram = 0;         // no run of this many tokens comes twice
  int64_t unique_prompt_ngram = 0;  // or is taken from the prompt
  Ids forced_second, forced_last;
  Ids suppressed, suppressed_first;
  // From so many new tokens on, the ends gain by this factor with each token.
  std::optional<std::pair<int64_t, double>> end_growth;

  bool samples = true;  // else it takes the likeliest token, and the rest has no effect
  double temperature = 1;
  std::optional<double> top_h;
  int64_t top_k = 0;
  double top_p = 1, min_p = 0, typical_p = 1, epsilon_cutoff = 0, eta_cutoff = 0;
};

// From the flags, and for what they leave open an imported model's own settings. `stored` are the
// checkpoint's settings. Throws an InputError that names a key which vitpar cannot follow.
GenerationPlan plan_generation(const config::Settings& flags, const checkpoint::Info& info,
                               const config::Settings& stored, const data::Tokenizer& tokenizer);

}  // namespace vitpar::train
