// Assigns layers to stages greedily, each to the rank with the least work so far.

#include "vitpar/schedule/layers.h"

#include <algorithm>
#include <tuple>

#include "vitpar/core/error.h"

namespace vitpar::schedule {

std::vector<int64_t> distribute_layers(int64_t layers, const std::vector<int>& rank_of_stage,
                                       const LayerBalance& balance) {
  require(!rank_of_stage.empty() && std::ranges::min(rank_of_stage) >= 0,
          "distribute_layers: needs a stage, and a rank for each");
  const int last = static_cast<int>(rank_of_stage.size()) - 1;
  if (last == 0) {
    return {layers};
  }
  const int64_t fixed = balance.last_layers.value_or(0);
  require(fixed >= 0 && layers - fixed >= last - 1, layers, " layers, ", fixed,
          " of them kept for the last stage, cannot fill ", last + 1,
          " stages; only the first and the last may have none");

  std::vector<int64_t> counts(last + 1, 1);
  counts.front() = 0;
  counts.back() = fixed;
  std::vector<double> rank_work(std::ranges::max(rank_of_stage) + 1);
  rank_work[rank_of_stage.front()] += balance.first_extra;
  rank_work[rank_of_stage.back()] += balance.last_extra;
  std::vector<int> takers;  // in the order of preference
  for (int stage = last; stage >= 0; --stage) {
    rank_work[rank_of_stage[stage]] += static_cast<double>(counts[stage]);
    if (stage < last) {
      takers.push_back(stage);
    }
  }
  if (!balance.last_layers) {
    takers.push_back(last);
  }
  for (int64_t left = layers - fixed - (last - 1); left > 0; --left) {
    const int taker = std::ranges::min(takers, {}, [&](int stage) {
      return std::tuple(rank_work[rank_of_stage[stage]], counts[stage]);
    });
    ++counts[taker];
    ++rank_work[rank_of_stage[taker]];
  }
  return counts;
}

}  // namespace vitpar::schedule
