// Parses the weights of --split, and turns them into ranges.

#include "vitpar/data/split.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "vitpar/core/error.h"

namespace vitpar::data {

SplitWeights::SplitWeights(std::string_view text) {
  const auto check = [&](bool condition) {
    require(condition, "--split '", text,
            "' is not one to three weights for train, valid and test, none negative and not all "
            "zero; 969,30,1 would work");
  };

  std::array<double, 3> weights{};
  size_t begin = 0;
  for (size_t i = 0; begin <= text.size(); ++i) {
    check(i < weights.size());
    const size_t end = std::min(text.find_first_of(",/", begin), text.size());
    std::string_view word = text.substr(begin, end - begin);
    word.remove_prefix(std::min(word.find_first_not_of(' '), word.size()));
    word = word.substr(0, word.find_last_not_of(' ') + 1);
    const auto parsed = std::from_chars(word.data(), word.data() + word.size(), weights[i]);
    check(parsed.ec == std::errc{} && parsed.ptr == word.data() + word.size() && weights[i] >= 0);
    begin = end + 1;
  }

  const double total = weights[0] + weights[1] + weights[2];
  check(total > 0 && std::isfinite(total));
  for (size_t i = 0; i < weights.size(); ++i) {
    bounds_[i + 1] = bounds_[i] + (weights[i] / total);
  }
}

Span SplitWeights::range(Split split, int64_t count) const {
  const auto boundary = [&](size_t i) {
    return std::min<int64_t>(count, std::llrint(bounds_[i] * static_cast<double>(count)));
  };
  return {boundary(index_of(split)), boundary(index_of(split) + 1)};
}

}  // namespace vitpar::data
