#pragma once

// The tokens that may still be drawn, ranked only as far as somebody asks.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "vitpar/core/error.h"

namespace vitpar::models {

// The logit of a token that cannot be drawn.
inline constexpr double kRuledOut = -std::numeric_limits<double>::infinity();

// Works in place on one row of logits: a token that is dropped gets `kRuledOut`.
class Choices {
 public:
  // Divides the logits by the temperature, and shifts the largest to 0.
  Choices(std::span<double> logits, double temperature) : logits_(logits) {
    double best = kRuledOut;
    bool has_nan = false;
    ids_.reserve(logits.size());
    for (int64_t id = 0; id < std::ssize(logits); ++id) {
      has_nan |= std::isnan(logits[id]);
      if (logits[id] > kRuledOut) {
        best = std::max(best, logits[id]);
        ids_.push_back(id);
      }
    }
    require(std::isfinite(best) && !has_nan,
            "no token can be drawn: the model's logits are not finite, or its settings rule all "
            "out");
    for (const int64_t id : ids_) {
      logits[id] = (logits[id] - best) / temperature;
    }
  }

  // In no particular order.
  const std::vector<int64_t>& ids() const { return ids_; }
  int64_t size() const { return std::ssize(ids_); }
  double logit(int64_t id) const { return logits_[id]; }

  // Returns the token in this place, where 0 is the likeliest. Of equals, the lower id comes first.
  int64_t ranked(int64_t place) {
    if (place >= ranked_) {
      rank_first(std::min(std::max({place + 1, 8 * ranked_, kFirstRanked}), size()));
    }
    return ids_[place];
  }

  // Returns the token's probability among the choices.
  double share(int64_t id) {
    if (total_ == 0) {
      for (const int64_t other : ids_) {
        total_ += std::exp(logits_[other]);
      }
    }
    return std::exp(logits_[id]) / total_;
  }

  // Keeps this many of the likeliest tokens, and at least one.
  void keep_likeliest(int64_t count) {
    if (count < size()) {
      const int64_t last = ranked(std::max<int64_t>(count - 1, 0));
      keep_if([&](int64_t id) { return !precedes(last, id); });
    }
  }

  // Keeps the fewest likeliest tokens whose probabilities add up to `mass`.
  void keep_mass(double mass) {
    int64_t count = 0;
    for (double sum = 0; sum < mass && count < size(); ++count) {
      sum += share(ranked(count));
    }
    keep_likeliest(count);
  }

  // Keeps the tokens for which `stays(id)` holds, or the likeliest if there is none.
  template <typename Stays>
  void keep_if(const Stays& stays) {
    if (std::ranges::none_of(ids_, stays)) {
      ranked(0);
      std::ranges::for_each(std::span(ids_).subspan(1),
                            [&](int64_t id) { logits_[id] = kRuledOut; });
      ids_.resize(1);
    } else {
      std::erase_if(ids_, [&](int64_t id) {
        const bool goes = !stays(id);
        logits_[id] = goes ? kRuledOut : logits_[id];
        return goes;
      });
    }
    ranked_ = 0;
    total_ = 0;
  }

  // Returns the first token, from the likeliest on, at which the probabilities add up to more than
  // `uniform`, a number in [0, 1).
  int64_t draw(double uniform) {
    int64_t place = 0;
    for (double sum = share(ranked(0)); sum <= uniform && place + 1 < size();) {
      sum += share(ranked(++place));
    }
    return ids_[place];
  }

 private:
  static constexpr int64_t kFirstRanked = 64;

  bool precedes(int64_t a, int64_t b) const {
    return logits_[a] > logits_[b] || (logits_[a] == logits_[b] && a < b);
  }

  void rank_first(int64_t count) {
    const auto order = [this](int64_t a, int64_t b) { return precedes(a, b); };
    const auto begin = ids_.begin() + std::exchange(ranked_, count);
    const auto end = ids_.begin() + count;
    // For a few tokens, a heap rejects nearly all the others with one comparison each.
    if (count * kFirstRanked <= size()) {
      std::partial_sort(begin, end, ids_.end(), order);
    } else {
      std::nth_element(begin, end, ids_.end(), order);
      std::sort(begin, end, order);
    }
  }

  std::span<double> logits_;
  std::vector<int64_t> ids_;
  int64_t ranked_ = 0;  // how many of `ids_` are in their final places
  double total_ = 0;    // the softmax's denominator, or 0 until it is needed
};

}  // namespace vitpar::models
