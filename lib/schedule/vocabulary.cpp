// Inserts vocabulary passes into a schedule: it delays the backward passes, then simulates several
// insertion policies and keeps the fastest.

#include "vitpar/schedule/vocabulary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "graph.h"
#include "vitpar/core/error.h"

namespace vitpar::schedule {
namespace {

// Returns each rank's order, in the lanes of `target`, with pass i of every B and W lane in the
// place of pass i + delay. Past the last microbatch, places follow at the steady-state interval.
// All ranks sort by one timeline, so the result cannot deadlock.
Orders delay_backwards(const Schedule& schedule, Vocabulary variant, const Costs& costs,
                       const Graph& target) {
  const Graph graph(schedule, costs);
  const Timing timing = time_passes(graph, graph.orders_of(schedule));
  std::vector<int> turn(graph.pass_count());
  for (int i = 0; i < graph.pass_count(); ++i) {
    turn[timing.sequence[i]] = i;
  }
  std::vector<double> work(graph.ranks);
  for (const Lane& lane : graph.lanes) {
    work[lane.rank] += lane.duration;
  }
  const double interval = std::ranges::max(work);

  std::vector<std::tuple<double, int, int, int>> places;  // time, two tie-breakers, lane
  for (int index = 0; index < graph.lane_count(); ++index) {
    const Lane& lane = graph.lanes[index];
    const int delay = lane.kind == PassKind::forward
                          ? 0
                          : vocabulary_delay(variant, graph.ranks, schedule.stages(), lane.stage);
    for (int place = delay; place < graph.microbatches + delay; ++place) {
      const int beyond = std::max(place - (graph.microbatches - 1), 0);
      const int pass = graph.id(index, place - beyond);
      places.emplace_back(timing.start[pass] + beyond * interval, beyond, turn[pass],
                          *target.find_lane(lane.kind, lane.stage));
    }
  }
  std::ranges::sort(places);
  Orders orders(graph.ranks);
  for (const auto& place : places) {
    const int lane = std::get<3>(place);
    orders[target.lanes[lane].rank].push_back(lane);
  }
  return orders;
}

// A policy for inserting the vocabulary passes.
struct Manner {
  bool interlaced = false;
  // A rank waits for a vocabulary pass that will be ready within this fraction of the duration of
  // the pass that it could run instead.
  double patience = 0;
  // Whether a gradient advances by only one rank between two barriers at S. If it went further, all
  // ranks would wait at the next barrier. Not every order allows this.
  bool lockstep = false;
};

// Simulates the stages' passes in their given orders, and runs each vocabulary pass as soon as it
// is ready and its rank is between two passes.
class Insertion {
 public:
  Insertion(const Graph& graph, const Orders& stage_orders, const Manner& manner)
      : graph_(graph),
        stage_orders_(stage_orders),
        manner_(manner),
        urgent_(graph.ranks),
        done_(graph.lanes.size()),
        position_(graph.ranks),
        clock_(graph.ranks),
        ready_(graph.pass_count()),
        missing_(graph.pass_count()),
        orders_(graph.ranks) {
    for (int rank = 0; rank < graph.ranks; ++rank) {
      for (const PassKind kind : {PassKind::combine, PassKind::embed, PassKind::table,
                                  PassKind::softmax, PassKind::embed_backward}) {
        if (const auto lane = graph.find_lane(kind, rank)) {
          urgent_[rank].push_back(*lane);
        }
      }
    }
    for (int pass = 0; pass < graph.pass_count(); ++pass) {
      missing_[pass] = static_cast<int>(std::ranges::count_if(
          graph.lane_of(pass).inputs,
          [&](const Edge& input) { return graph.pass(pass).microbatch >= input.lag; }));
    }
    for (int rank = 0; rank < graph.ranks; ++rank) {
      choices_.push_back(choose(rank));
    }
    for (int left = graph.pass_count(); left > 0; --left) {
      const Choice next = *std::ranges::min_element(choices_, {}, &Choice::when);
      if (std::isinf(next.when)) {
        clock_[0] = INFINITY;
        return;
      }
      run(next.lane);
    }
  }

  const Orders& orders() const { return orders_; }
  // Infinite if the policy led to a deadlock.
  double makespan() const { return std::ranges::max(clock_); }

 private:
  struct Choice {
    double when = INFINITY;  // the time at which the rank must decide
    int lane = -1;
  };

  int done(PassKind kind, int stage) const { return done_[*graph_.find_lane(kind, stage)]; }

  // Keeps the memory of the vocabulary passes from piling up.
  bool may_start(const Lane& lane, int microbatch) const {
    if (lane.kind == PassKind::softmax) {
      const bool trains = graph_.find_lane(PassKind::table, lane.rank).has_value();
      return microbatch == done(trains ? PassKind::table : PassKind::combine, lane.rank);
    }
    if (manner_.lockstep && lane.kind == PassKind::full_backward) {
      const auto stages = static_cast<int>(graph_.rank_of_stage.size());
      const int hops = (stages - 1 - lane.stage) * graph_.ranks / stages;
      return done(PassKind::table, lane.rank) >=
             std::min(microbatch + 1 + hops, graph_.microbatches);
    }
    return true;
  }

  // Returns the start time of the lane's next pass, or infinity while that is unknown.
  double start_of(int index) const {
    const Lane& lane = graph_.lanes[index];
    const int microbatch = done_[index];
    if (microbatch == graph_.microbatches || missing_[graph_.id(index, microbatch)] > 0 ||
        !may_start(lane, microbatch)) {
      return INFINITY;
    }
    return std::max(clock_[lane.rank], ready_[graph_.id(index, microbatch)]);
  }

  Choice choose(int rank) const {
    const auto& order = orders_[rank];
    if (manner_.interlaced && !order.empty() &&
        graph_.lanes[order.back()].kind == PassKind::softmax) {
      const int table = *graph_.find_lane(PassKind::table, rank);
      return {start_of(table), table};
    }
    Choice first;
    for (const int lane : urgent_[rank]) {
      first = std::ranges::min(first, Choice{start_of(lane), lane}, {}, &Choice::when);
    }
    if (position_[rank] == stage_orders_[rank].size()) {
      return first;
    }
    const int lane = stage_orders_[rank][position_[rank]];
    const double start = start_of(lane);
    // The margin makes a tie a tie in spite of rounding.
    const double wait = (manner_.patience + 1e-9) * graph_.lanes[lane].duration;
    return {std::min(first.when, start), first.when <= start + wait ? first.lane : lane};
  }

  void run(int index) {
    const Lane& lane = graph_.lanes[index];
    const double end = clock_[lane.rank] = start_of(index) + lane.duration;
    const int microbatch = done_[index]++;
    orders_[lane.rank].push_back(index);
    position_[lane.rank] += is_vocabulary(lane.kind) ? 0 : 1;
    for (const Edge& output : lane.outputs) {
      if (microbatch + output.lag < graph_.microbatches) {
        const int pass = graph_.id(output.lane, microbatch + output.lag);
        ready_[pass] = std::max(ready_[pass], end + output.latency);
        // A rank's choice changes only when it has run a pass, or one of its passes is ready.
        if (const int rank = graph_.lanes[output.lane].rank; --missing_[pass] == 0) {
          choices_[rank] = choose(rank);
        }
      }
    }
    choices_[lane.rank] = choose(lane.rank);
  }

  const Graph& graph_;
  const Orders& stage_orders_;
  Manner manner_;
  Orders urgent_;  // each rank's vocabulary lanes, the most urgent first
  std::vector<int> done_;
  std::vector<size_t> position_;
  std::vector<double> clock_, ready_;
  std::vector<int> missing_;
  Orders orders_;
  std::vector<Choice> choices_;  // of each rank, as things stand
};

}  // namespace

int vocabulary_delay(Vocabulary variant, int ranks, int stages, int stage) {
  switch (variant) {
    case Vocabulary::none:
      return 0;
    case Vocabulary::one_barrier:
      return 1;
    case Vocabulary::two_barriers:
      return 2;
    case Vocabulary::interlaced:
      break;
  }
  // Between two barriers, a forward advances by two ranks and a backward by one.
  return static_cast<int>(int64_t{ranks} * (stages - stage) / stages / 2);
}

Schedule with_vocabulary(const Schedule& schedule, Vocabulary variant, const Costs& costs,
                         bool is_draft) {
  if (variant == Vocabulary::none) {
    return schedule;
  }
  require(!schedule.has(PassKind::softmax), "the schedule has vocabulary passes already");
  const Backward backward = backward_of(schedule);
  if (backward == Backward::none) {
    variant = Vocabulary::one_barrier;
  }
  const Graph graph(schedule.rank_of_stage, schedule.ranks(), schedule.microbatches, backward,
                    costs, variant);
  const Orders stage_orders = delay_backwards(schedule, variant, costs, graph);
  Orders best;
  double least = INFINITY;
  const bool interlaced = variant == Vocabulary::interlaced;
  for (const double patience :
       is_draft ? std::vector{0.25} : std::vector{0.0, 0.125, 0.25, 0.5, 1.0}) {
    for (int lockstep = 0; lockstep <= (interlaced ? 1 : 0); ++lockstep) {
      const Insertion insertion(graph, stage_orders, {interlaced, patience, lockstep == 1});
      if (insertion.makespan() < least) {
        least = insertion.makespan();
        best = insertion.orders();
      }
    }
  }
  return graph.schedule_of(best);
}

}  // namespace vitpar::schedule
