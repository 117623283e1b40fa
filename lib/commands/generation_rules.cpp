// Applies a generation plan's penalties and filters to the logits, in transformers' order.

#include <numeric>
#include <set>

#include "generation_plan.h"

namespace vitpar::train {
namespace {

constexpr double kRuledOut = -std::numeric_limits<double>::infinity();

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

// The tokens that may still be drawn, the likeliest first.
class TokenChoices {
 public:
  explicit TokenChoices(std::span<double> logits) : logits_(logits), ids_(logits.size()) {
    std::iota(ids_.begin(), ids_.end(), 0);
    std::ranges::stable_sort(ids_, std::greater(), [&](int64_t id) { return logits[id]; });
  }

  double logit(size_t place) const { return logits_[ids_[std::min(place, ids_.size() - 1)]]; }

  // Returns the softmax over the first `most` choices.
  std::vector<double> probabilities(size_t most = SIZE_MAX) const {
    std::vector<double> shares(std::min(most, ids_.size()));
    for (size_t place = 0; place < shares.size(); ++place) {
      shares[place] = std::exp(logit(place) - logit(0));
    }
    const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
    std::ranges::for_each(shares, [&](double& share) { share /= sum; });
    return shares;
  }

  // Keeps the choices for which `stays(place)` holds, asked in order, or the first if none does.
  void keep(const std::function<bool(size_t)>& stays) {
    std::vector<int64_t> kept;
    std::vector<int64_t> dropped;
    for (size_t place = 0; place < ids_.size(); ++place) {
      (stays(place) ? kept : dropped).push_back(ids_[place]);
    }
    rule_out_tokens(TokenRun(dropped).subspan(kept.empty() ? 1 : 0), logits_);
    ids_ = kept.empty() ? std::vector(1, dropped[0]) : kept;
  }

 private:
  std::span<double> logits_;
  std::vector<int64_t> ids_;
};

double entropy_part(double share) { return share > 0 ? -share * std::log(share) : 0; }

double entropy_of_shares(const std::vector<double>& shares) {
  return std::transform_reduce(shares.begin(), shares.end(), 0.0, std::plus(), entropy_part);
}

// Keeps the tokens whose surprise is nearest to the entropy, until they have this mass.
void keep_typical_tokens(TokenChoices& choices, double mass) {
  const auto shares = choices.probabilities();
  const double entropy = entropy_of_shares(shares);
  const auto distance = [&](double share) { return std::abs(-std::log(share) - entropy); };
  auto sorted = shares;
  std::ranges::sort(sorted, {}, distance);
  size_t last = 0;
  for (double sum = sorted[0]; sum < mass && last + 1 < sorted.size();) {
    sum += sorted[++last];
  }
  choices.keep([&](size_t place) { return distance(shares[place]) <= distance(sorted[last]); });
}

void narrow_choices(const GenerationPlan& plan, std::span<double> logits) {
  const double best = std::ranges::max(logits);
  require(
      std::isfinite(best) && std::ranges::none_of(logits, [](double x) { return std::isnan(x); }),
      "no token can be drawn: the model's logits are not finite, or its settings rule all out");
  std::ranges::for_each(logits, [&](double& logit) { logit = (logit - best) / plan.temperature; });
  TokenChoices choices(logits);
  const auto keep_from = [&](const auto& least_of) {
    const auto shares = choices.probabilities();
    const double least = least_of(shares);
    choices.keep([&](size_t place) { return shares[place] >= least; });
  };
  if (plan.top_h) {
    const auto shares = choices.probabilities(100);
    double room = *plan.top_h * entropy_of_shares(shares);
    choices.keep([&](size_t place) {
      return place < shares.size() && (room -= entropy_part(shares[place])) >= 0;
    });
  }
  if (plan.top_k > 0) {
    choices.keep(
        [&](size_t place) { return choices.logit(place) >= choices.logit(plan.top_k - 1); });
  }
  if (plan.top_p < 1) {
    const auto shares = choices.probabilities();
    double sum = 0;
    choices.keep(
        [&](size_t place) { return std::exchange(sum, sum + shares[place]) < plan.top_p; });
  }
  keep_from([&](const auto& shares) { return plan.min_p * shares[0]; });
  if (plan.typical_p < 1) {
    keep_typical_tokens(choices, plan.typical_p);
  }
  if (plan.epsilon_cutoff > 0 && plan.epsilon_cutoff < 1) {
    keep_from([&](const auto&) { return plan.epsilon_cutoff; });
  }
  if (const double eta = plan.eta_cutoff; eta > 0 && eta < 1) {
    keep_from([&](const auto& shares) {
      return std::min(eta, std::sqrt(eta) * std::exp(-entropy_of_shares(shares)));
    });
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
