// One sweep of the planner's local search. A backward sweep runs on the time-reversed graph.

#include "sweep.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <utility>

namespace vitpar::schedule {
namespace {

constexpr double kNoPath = -std::numeric_limits<double>::infinity();

// How many passes a pass may overtake. The bound keeps a sweep linear in the number of passes.
constexpr int kReach = 256;

Orders reversed(Orders orders) {
  for (auto& order : orders) {
    std::ranges::reverse(order);
  }
  return orders;
}

// One sweep. The passes before each rank's position have their final times. For the other passes,
// the old orders estimate how long the step continues after them. `before` and `after` are the time
// that each rank spends before its first pass and after its last.
class Sweep {
 public:
  Sweep(const Graph& graph, const Graph& mirror, Orders orders, double memory_limit,
        const std::vector<double>& before, const std::vector<double>& after)
      : graph_(graph),
        memory_limit_(memory_limit),
        orders_(std::move(orders)),
        ranks_(graph.ranks),
        done_(graph.lanes.size()),
        seen_(graph.lanes.size()),
        end_(graph.pass_count()) {
    Timing timing = time_passes(mirror, reversed(orders_), after);
    tails_ = std::move(timing.end);
    tolerance_ = 1e-12 * timing.makespan;
    for (int rank = 0; rank < graph.ranks; ++rank) {
      ranks_[rank] = {.clock = before[rank], .after = after[rank]};
    }
    for (int lane = 0; lane < graph.lane_count(); ++lane) {
      ranks_[graph.lanes[lane].rank].lanes.push_back(lane);
    }
  }

  Orders run(int64_t& steps) && {
    for (int rank = 0; rank < graph_.ranks; ++rank) {
      wake(rank);
    }
    while (!queue_.empty()) {
      const int rank = queue_.top().second;
      queue_.pop();
      const auto next = orders_[rank].begin() + ranks_[rank].position;
      const auto chosen = next + choose(rank);
      std::rotate(next, chosen, chosen + 1);
      steps += 4 + std::ssize(window_);
      take_next(rank);
    }
    return std::move(orders_);
  }

 private:
  struct Rank {
    std::vector<int> lanes;
    int position = 0;
    double clock = 0;
    double after = 0;
    double memory = 0;
    bool is_queued = false;
  };

  // One of a rank's next passes, as the present order would run it.
  struct Upcoming {
    double arrival;  // when the inputs that have been computed so far arrive
    double duration;
    double end;
    double onward;  // the longest path from its end that goes straight to another rank
  };

  bool is_ready(int lane) const {
    return done_[lane] < graph_.microbatches &&
           std::ranges::all_of(
               graph_.lanes[lane].inputs,
               [&](const Edge& input) { return done_[input.lane] > done_[lane]; });
  }

  double arrival(int lane, int microbatch) const {
    double time = 0;
    for (const Edge& input : graph_.lanes[lane].inputs) {
      if (microbatch < done_[input.lane]) {
        time = std::max(time, end_[graph_.id(input.lane, microbatch)] + input.latency);
      }
    }
    return time;
  }

  // The longest path from the start of a pass to the end of the step.
  double tail(int lane, int microbatch) const {
    return tails_[graph_.id(lane, graph_.microbatches - 1 - microbatch)];
  }

  double onward(int lane, int microbatch) const {
    double longest = 0;
    for (const Edge& output : graph_.lanes[lane].outputs) {
      if (graph_.lanes[output.lane].rank != graph_.lanes[lane].rank) {
        longest = std::max(longest, output.latency + tail(output.lane, microbatch));
      }
    }
    return longest;
  }

  // A rank chooses when its next pass could start, so that it knows what else has arrived by then.
  void wake(int rank) {
    Rank& state = ranks_[rank];
    if (!state.is_queued && state.position < std::ssize(orders_[rank])) {
      const int lane = orders_[rank][state.position];
      if (is_ready(lane)) {
        state.is_queued = true;
        queue_.emplace(std::max(state.clock, arrival(lane, done_[lane])), rank);
      }
    }
  }

  void take_next(int rank) {
    Rank& state = ranks_[rank];
    const int index = orders_[rank][state.position++];
    const Lane& lane = graph_.lanes[index];
    const int microbatch = done_[index]++;
    state.clock = std::max(state.clock, arrival(index, microbatch)) + lane.duration;
    state.memory += lane.memory_change;
    state.is_queued = false;
    end_[graph_.id(index, microbatch)] = state.clock;
    wake(rank);
    for (const Edge& output : lane.outputs) {
      wake(graph_.lanes[output.lane].rank);
    }
  }

  // Considers moving the window's last pass to its front. Returns the present length of the longest
  // path that would shrink, and the new length of the longest path that would grow. `rest` is the
  // length of the path after the window.
  std::pair<double, double> paths_changed(double clock, double rest) const {
    const Upcoming& moved = window_.back();
    double time = std::max(clock, moved.arrival) + moved.duration;
    double shrinks = time < moved.end - tolerance_ ? moved.end + moved.onward : kNoPath;
    double grows = kNoPath;
    for (auto pass = window_.begin(); pass + 1 != window_.end(); ++pass) {
      time = std::max(time, pass->arrival) + pass->duration;
      if (time > pass->end + tolerance_) {
        grows = std::max(grows, time + pass->onward);
      }
    }
    if (time < moved.end - tolerance_) {
      shrinks = std::max(shrinks, moved.end + rest);
    } else if (time > moved.end + tolerance_) {
      grows = std::max(grows, time + rest);
    }
    return {shrinks, grows};
  }

  // Returns the offset, in the rank's remaining order, of the pass to run now.
  int choose(int rank) {
    const Rank& state = ranks_[rank];
    const auto& order = orders_[rank];
    int candidates = 0;
    for (const int lane : state.lanes) {
      seen_[lane] = done_[lane];
      candidates += is_ready(lane) ? 1 : 0;
    }
    window_.clear();
    int best = 0;
    double best_shrinks = kNoPath;
    double time = state.clock;
    double memory = state.memory;
    double peak = memory;
    for (int ahead = 0; candidates > 0 && ahead <= kReach; ++ahead) {
      const int at = state.position + ahead;
      const Lane& lane = graph_.lanes[order[at]];
      const int microbatch = seen_[order[at]]++;
      const double arrives = arrival(order[at], microbatch);
      time = std::max(time, arrives) + lane.duration;
      window_.push_back({arrives, lane.duration, time, onward(order[at], microbatch)});
      if (microbatch == done_[order[at]] && is_ready(order[at])) {
        --candidates;
        if (ahead > 0 && fits(peak + lane.memory_change, memory_limit_)) {
          const bool is_last = at + 1 == std::ssize(order);
          const double rest = is_last ? state.after : tail(order[at + 1], seen_[order[at + 1]]);
          const auto [shrinks, grows] = paths_changed(state.clock, rest);
          if (shrinks > std::max(grows, best_shrinks) + tolerance_) {
            best = ahead;
            best_shrinks = shrinks;
          }
        }
      }
      memory += lane.memory_change;
      peak = std::max(peak, memory);
    }
    return best;
  }

  using Turn = std::pair<double, int>;  // a time and a rank

  const Graph& graph_;
  double memory_limit_;
  double tolerance_ = 0;  // times that differ by less are equal but for rounding
  Orders orders_;
  std::vector<Rank> ranks_;
  std::vector<int> done_, seen_;  // by lane: passes run, and passes run or in the window
  std::vector<double> end_, tails_;
  std::vector<Upcoming> window_;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> queue_;
};

}  // namespace

Sweeper::Sweeper(const Graph& graph, double memory_limit)
    : graph_(graph), mirror_(graph), memory_limit_(memory_limit) {
  for (Lane& lane : mirror_.lanes) {
    std::swap(lane.inputs, lane.outputs);
    lane.memory_change = -lane.memory_change;
  }
}

Orders Sweeper::forward(const Orders& orders, const std::vector<double>& margins) {
  const std::vector<double> none(graph_.ranks);
  return Sweep(graph_, mirror_, orders, memory_limit_, none, margins).run(steps_);
}

Orders Sweeper::backward(const Orders& orders, const std::vector<double>& margins) {
  const std::vector<double> none(graph_.ranks);
  return reversed(
      Sweep(mirror_, graph_, reversed(orders), memory_limit_, margins, none).run(steps_));
}

}  // namespace vitpar::schedule
