// Applies a generation plan's penalties and filters to the logits, in transformers' order.

#include <algorithm>
#include <set>

#include "generation_plan.h"
#include "models/choices.h"

namespace vitpar::train {
namespace {

using models::kRuledOut;
using TokenRun = std::span<const int64_t>;

// Whether the sequence's last token would complete it after the text.
bool leads_up_to(TokenRun text, TokenRun sequence) {
  const auto start = sequence.first(sequence.size() - 1);
  return start.size() <= text.size() && std::ranges::equal(start, text.last(start.size()));
}

void rule_out_tokens(TokenRun ids, std::span<double> logits) {
  for (const int64_t id : ids) {
    logits[id] = kRuledOut;
  }
}

void force_tokens(TokenRun ids, std::span<double> logits) {
  std::ranges::fill(logits.first(ids.empty() ? 0 : logits.size()), kRuledOut);
  for (const int64_t id : ids) {
    logits[id] = 0;
  }
}

void penalize_tokens(TokenRun ids, double penalty, std::span<double> logits) {
  if (penalty == 1) {
    return;
  }
  for (const int64_t id : std::set(ids.begin(), ids.end())) {
    logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
}

void rule_out_ngrams(TokenRun text, TokenRun source, int64_t size, std::span<double> logits) {
  for (int64_t at = 0; size > 0 && size <= std::ssize(source) - at; ++at) {
    if (const auto ngram = source.subspan(at, size); leads_up_to(text, ngram)) {
      logits[ngram.back()] = kRuledOut;
    }
  }
}

double entropy_part(double share) { return share > 0 ? -share * std::log(share) : 0; }

double entropy_of(models::Choices& choices) {
  double entropy = 0;
  for (const int64_t id : choices.ids()) {
    entropy += entropy_part(choices.share(id));
  }
  return entropy;
}

// Keeps the likeliest tokens that have this part of the entropy of the first 100.
void keep_entropy(models::Choices& choices, double part) {
  choices.keep_likeliest(100);
  double room = part * entropy_of(choices);
  int64_t count = 0;
  for (; count < choices.size(); ++count) {
    room -= entropy_part(choices.share(choices.ranked(count)));
    if (room < 0) {
      break;
    }
  }
  choices.keep_likeliest(count);
}

// Keeps the tokens whose surprise is nearest to the entropy, until they have this mass.
void keep_typical_tokens(models::Choices& choices, double mass) {
  const double entropy = entropy_of(choices);
  const auto distance = [&](int64_t id) {
    return std::abs(-std::log(choices.share(id)) - entropy);
  };
  std::vector<std::pair<double, double>> sorted;  // distances and shares
  for (const int64_t id : choices.ids()) {
    sorted.emplace_back(distance(id), choices.share(id));
  }
  std::ranges::sort(sorted);
  size_t last = 0;
  for (double sum = sorted[0].second; sum < mass && last + 1 < sorted.size();) {
    sum += sorted[++last].second;
  }
  choices.keep_if([&](int64_t id) { return distance(id) <= sorted[last].first; });
}

void narrow_choices(const GenerationPlan& plan, std::span<double> logits) {
  models::Choices choices(logits, plan.temperature);
  const auto keep_logits_from = [&](double least) {
    choices.keep_if([&](int64_t id) { return choices.logit(id) >= least; });
  };
  const auto keep_shares_from = [&](double least) {
    choices.keep_if([&](int64_t id) { return choices.share(id) >= least; });
  };
  if (plan.top_h) {
    keep_entropy(choices, *plan.top_h);
  }
  if (plan.top_k > 0 && plan.top_k < choices.size()) {
    keep_logits_from(choices.logit(choices.ranked(plan.top_k - 1)));  // ties stay
  }
  if (plan.top_p < 1) {
    choices.keep_mass(plan.top_p);
  }
  if (plan.min_p > 0) {
    keep_logits_from(std::log(plan.min_p));  // the likeliest token's logit is 0
  }
  if (plan.typical_p < 1) {
    keep_typical_tokens(choices, plan.typical_p);
  }
  if (plan.epsilon_cutoff > 0 && plan.epsilon_cutoff < 1) {
    keep_shares_from(plan.epsilon_cutoff);
  }
  if (const double eta = plan.eta_cutoff; eta > 0 && eta < 1) {
    keep_shares_from(std::min(eta, std::sqrt(eta) * std::exp(-entropy_of(choices))));
  }
}

}  // namespace

int64_t GenerationPlan::tokens_after(int64_t prompt_size) const {
  require(!max_length || *max_length > prompt_size, "the prompt has ", prompt_size,
          " tokens, and the model's max_length is ", max_length.value_or(0),
          "; give --max-new-tokens");
  return max_length ? *max_length - prompt_size : max_new_tokens;
}

void GenerationPlan::adjust(std::span<const int64_t> text, int64_t prompt_size,
                            std::span<double> logits) const {
  const int64_t added = std::ssize(text) - prompt_size;
  for (const auto& [sequence, bias] : biases) {
    logits[sequence.back()] += leads_up_to(text, sequence) ? bias : 0;
  }
  penalize_tokens(text.first(prompt_size), 1 / prompt_reward, logits);
  penalize_tokens(text, repetition_penalty, logits);
  rule_out_ngrams(text, text, unique_ngram, logits);
  rule_out_ngrams(text, text.first(prompt_size), unique_prompt_ngram, logits);
  for (const Ids& word : banned) {
    rule_out_tokens(TokenRun(word).last(leads_up_to(text, word) ? 1 : 0), logits);
  }
  if (min_new_tokens ? added < *min_new_tokens : std::ssize(text) < min_length) {
    rule_out_tokens(ends, logits);
  }
  if (text.size() == 1) {
    force_tokens(forced_second, logits);
  }
  if (added + 1 == tokens_after(prompt_size)) {
    force_tokens(forced_last, logits);
  }
  for (const int64_t end : ends) {
    if (end_growth && added > end_growth->first && std::isfinite(logits[end])) {
      const double steps = static_cast<double>(added) - static_cast<double>(end_growth->first);
      logits[end] += std::abs(logits[end]) * (std::pow(end_growth->second, steps) - 1);
    }
  }
  rule_out_tokens(suppressed, logits);
  if (added == (prompt_size == 1 && !forced_second.empty() ? 1 : 0)) {
    rule_out_tokens(suppressed_first, logits);
  }
  if (samples) {
    narrow_choices(*this, logits);
  }
}

}  // namespace vitpar::train
