// Builds the fixed-pattern schedules, most of them by repeating one microbatch's block of passes.

#include "patterns.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace vitpar::schedule {
namespace {

// In a V schedule, a rank has six passes for each microbatch.
constexpr int kVSlots = 6;

// Takes a rank's first slot from `slot` on that no repeat of the block uses. `is_used` covers one
// interval.
int64_t take_slot(std::vector<bool>& is_used, int64_t slot) {
  while (is_used[slot % std::ssize(is_used)]) {
    ++slot;
  }
  is_used[slot % std::ssize(is_used)] = true;
  return slot;
}

// `starts(rank)` gives the slots of F in the rank's first stage, F in its second, B in its second
// and B in its first. Each W takes the first free slot after its B.
Orders repeat_v_block(const Graph& graph, const std::function<std::array<int, 4>(int)>& starts) {
  std::vector<int64_t> offsets(graph.lanes.size());
  for (int rank = 0; rank < graph.ranks; ++rank) {
    std::vector<bool> is_used(kVSlots);
    const auto put = [&](PassKind kind, int stage, int slot) {
      offsets[*graph.find_lane(kind, stage)] = take_slot(is_used, slot);
    };
    const int second = 2 * graph.ranks - 1 - rank;
    const auto slots = starts(rank);
    put(PassKind::forward, rank, slots[0]);
    put(PassKind::forward, second, slots[1]);
    put(PassKind::backward, second, slots[2]);
    put(PassKind::backward, rank, slots[3]);
    put(PassKind::weight, second, slots[2]);
    put(PassKind::weight, rank, slots[3]);
  }
  return repeat_block(graph, offsets, kVSlots);
}

}  // namespace

Orders repeat_block(const Graph& graph, const std::vector<int64_t>& offsets, int64_t interval) {
  std::vector<std::vector<std::tuple<int64_t, int, int>>> slots(graph.ranks);
  for (int lane = 0; lane < graph.lane_count(); ++lane) {
    auto& list = slots[graph.lanes[lane].rank];
    for (int microbatch = 0; microbatch < graph.microbatches; ++microbatch) {
      list.emplace_back(offsets[lane] + microbatch * interval, microbatch, lane);
    }
    std::ranges::inplace_merge(list, list.end() - graph.microbatches);
  }
  Orders orders(graph.ranks);
  for (int rank = 0; rank < graph.ranks; ++rank) {
    for (const auto& [slot, microbatch, lane] : slots[rank]) {
      orders[rank].push_back(lane);
    }
  }
  return orders;
}

Orders alternate(const Graph& graph, const std::function<int(int)>& warm_up,
                 const std::function<int(int)>& weight_lag) {
  std::vector<int64_t> offsets;
  for (const Lane& lane : graph.lanes) {
    // Three slots for each microbatch: F, B and W.
    const int64_t backward = 3 * int64_t{warm_up(lane.rank)} - 2;
    if (lane.kind == PassKind::weight) {
      offsets.push_back(backward + 3 * int64_t{weight_lag(lane.rank)} + 1);
    } else {
      offsets.push_back(lane.kind == PassKind::forward ? 0 : backward);
    }
  }
  return repeat_block(graph, offsets, 3);
}

// Microbatches go round the ranks in groups, each through one chunk before the next. A group
// smaller than the ranks would leave them idle, so a remainder is shared among the full groups.
Orders interleave(const Graph& graph) {
  const int ranks = graph.ranks;
  const int chunks = static_cast<int>(graph.rank_of_stage.size()) / ranks;
  const int padded = std::max(graph.microbatches, ranks);
  const int groups = padded / ranks;
  const auto group_size = [&](int group) { return (padded + groups - 1 - group) / groups; };
  std::vector<int> turns;  // the chunk of each of a rank's forwards; -1 for padding
  for (int group = 0; group < groups; ++group) {
    for (int chunk = 0; chunk < chunks; ++chunk) {
      for (int i = 0; i < group_size(group); ++i) {
        turns.push_back(i < graph.microbatches ? chunk : -1);
      }
    }
  }

  Orders orders(ranks);
  const int count = static_cast<int>(turns.size());
  for (int rank = 0; rank < ranks; ++rank) {
    const int lead = 2 * (ranks - 1 - rank) + (chunks - 1) * group_size(0);
    for (int turn = 0; turn < count + lead; ++turn) {
      if (turn < count && turns[turn] >= 0) {
        orders[rank].push_back(*graph.find_lane(PassKind::forward, turns[turn] * ranks + rank));
      }
      if (turn >= lead && turns[turn - lead] >= 0) {
        const int chunk = chunks - 1 - turns[turn - lead];
        orders[rank].push_back(*graph.find_lane(PassKind::full_backward, chunk * ranks + rank));
      }
    }
  }
  return orders;
}

Orders repeat_forwards(const Graph& graph) {
  std::vector<int> stages(graph.ranks);
  for (const int rank : graph.rank_of_stage) {
    ++stages[rank];
  }
  const int interval = std::ranges::max(stages);
  std::vector is_used(graph.ranks, std::vector<bool>(interval));
  std::vector<int64_t> offsets;
  offsets.reserve(graph.lanes.size());
  for (const Lane& lane : graph.lanes) {
    offsets.push_back(take_slot(is_used[lane.rank], offsets.empty() ? 0 : offsets.back() + 1));
  }
  return repeat_block(graph, offsets, interval);
}

Orders repeat_v_half(const Graph& graph) {
  const int p = graph.ranks;
  const int shift = p % 2 == 0 ? 3 : 0;  // keeps the four passes in different slots
  return repeat_v_block(graph, [&](int r) {
    return std::array{2 * r, 3 * p - r - 2, 3 * p + shift + 2 * r - 1, 6 * p + shift - r - 2};
  });
}

Orders repeat_v_min(const Graph& graph) {
  const int p = graph.ranks;
  const int shift = p % 3 == 0 ? 2 : 0;
  return repeat_v_block(graph, [&](int r) {
    return std::array{r, 2 * p - r - 1, 2 * p + shift + r, 4 * p + shift - r - 1};
  });
}

}  // namespace vitpar::schedule
