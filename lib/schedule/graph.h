#pragma once

// The dependency graph of a step's passes, with their costs. Everything that plans, times or checks
// a schedule works on this graph.

#include <cstdint>
#include <optional>
#include <vector>

#include "vitpar/schedule/transfers.h"
#include "vitpar/schedule/vocabulary.h"

namespace vitpar::schedule {

const char* letters_of(PassKind kind);  // such as "F" or "B+W"

// The backward passes that a schedule has.
enum class Backward : uint8_t { none, full, split };

Backward backward_of(const Schedule& schedule);

enum class Payload : uint8_t {
  activation,  // a stage's output
  gradient,    // of a stage's input
  saved,       // what a pass keeps for a later one of its stage
  shared,      // what a collective of all ranks carries
};

// A dependency that holds in every microbatch: each consumer lane waits for each producer lane.
struct Link {
  Payload payload;
  std::vector<int> producers, consumers;
  Shared shared = Shared::embedding;  // used if the payload is `shared`
};

// A link as one of its lanes sees it.
struct Edge {
  int lane;  // at the other end
  double latency;
  int lag = 0;  // the consumer waits for the pass of this many microbatches before its own
};

// The passes of one kind in one stage. They run in microbatch order.
struct Lane {
  PassKind kind;
  int stage;
  int rank;
  double duration;
  double memory_change;
  std::vector<Edge> inputs, outputs;
};

// Each rank's order of passes, as lane indices. A lane's nth occurrence is its microbatch n.
using Orders = std::vector<std::vector<int>>;

struct Graph {
  // Throws an InputError for unusable counts or costs.
  Graph(std::vector<int> placement, int rank_count, int microbatch_count, Backward backward,
        const Costs& costs, Vocabulary vocabulary = Vocabulary::none);
  // Builds the graph of the passes that the schedule should have.
  Graph(const Schedule& schedule, const Costs& costs);

  std::optional<int> find_lane(PassKind kind, int stage) const;
  int lane_count() const { return static_cast<int>(lanes.size()); }

  // Passes are numbered lane by lane.
  int pass_count() const { return lane_count() * microbatches; }
  int id(int lane, int microbatch) const { return lane * microbatches + microbatch; }
  int id(const Pass& pass) const { return id(*find_lane(pass.kind, pass.stage), pass.microbatch); }
  const Lane& lane_of(int pass) const { return lanes[pass / microbatches]; }
  Pass pass(int id) const { return {lane_of(id).kind, lane_of(id).stage, id % microbatches}; }

  // Throws an InputError unless each pass comes once, on its rank and in microbatch order.
  Orders orders_of(const Schedule& schedule) const;
  Schedule schedule_of(const Orders& orders) const;

  // Returns the most memory that a rank holds between the passes of its order.
  double peak_memory(const std::vector<int>& order) const;
  double highest_peak(const Orders& orders) const;

  std::vector<int> rank_of_stage;
  int ranks;
  int microbatches;
  std::vector<Lane> lanes;  // in an order in which one microbatch can run
  std::vector<Link> links;

 private:
  // These return the new lanes.
  int add_lane(PassKind kind, int stage, double duration, double memory_change);
  std::vector<int> add_lane_on_each_rank(PassKind kind, double duration, double memory_change = 0);
  // Adds the output layer's lanes, and returns those that finish its input gradient.
  std::vector<int> add_head(int last_forward, bool trains, bool combines, const Costs& costs);
  void add_link(const Link& link, double latency);

  std::vector<std::vector<int>> lanes_of_stage_;
};

// Throws an InputError unless the counts are positive and the passes can be numbered.
void require_counts(int ranks, int64_t stages, int microbatches);

// Returns the checked costs of each stage, or the defaults if `costs` lists none.
std::vector<StageCosts> stage_costs(const Costs& costs, int stages);

// Whether `memory` is within the limit, allowing for the rounding of a long running sum.
inline bool fits(double memory, double limit) { return memory <= limit * (1 + 1e-9); }

struct Timing {
  std::vector<double> start, end;  // by pass
  std::vector<int> sequence;       // all passes, in a topological order
  double makespan = 0;
  double span = 0;
};

// Runs each pass as early as it can, each rank from its `clock` (default 0). Throws an InputError
// if the orders deadlock.
Timing time_passes(const Graph& graph, const Orders& orders, std::vector<double> clock = {});

}  // namespace vitpar::schedule
