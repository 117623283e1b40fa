#pragma once

// Profile-guided pipeline scheduling: replans a schedule from the measured times of its passes.

#include <cstdint>
#include <map>
#include <utility>

#include "vitpar/core/span.h"
#include "vitpar/pipeline/executor.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::pipeline {

// Which schedule a `Plan` generates, and when it measures the passes.
struct PlanOptions {
  schedule::Kind kind = schedule::Kind::one_f_one_b;
  schedule::Request request;   // with estimated costs, in any unit of time
  Span timed_steps{100, 110};  // counted from 0
  int64_t message_bytes = 0;   // the size of a message between stages, for timing the link
};

// The fraction of the makespan in which a rank runs no pass, as a mean over the ranks.
struct IdleShare {
  double measured = 0;
  double simulated = 0;
};

// A schedule that starts from estimated costs and is generated again, once, from the times that its
// passes took on all ranks. Replanning changes no result. Every rank must make the same calls.
class Plan {
 public:
  Plan(const dist::Mesh& mesh, const PlanOptions& options);

  Executor& executor() { return executor_; }
  const schedule::Schedule& schedule() const { return executor_.schedule(); }
  const schedule::Request& request() const { return options_.request; }

  // Generates the schedule for another number of microbatches, from the costs that are known by
  // now.
  void set_microbatches(int microbatches);

  // Records the times of the executor's last run. Returns whether this call has replanned.
  bool after_step();

  // Returns the idle share of the steps since the last call, each under the schedule that it ran.
  IdleShare idle_share();

 private:
  double time_link() const;
  void replan();
  void regenerate();

  dist::Mesh mesh_;
  PlanOptions options_;
  Executor executor_;
  double simulated_idle_;
  int64_t steps_ = 0;
  int64_t timed_microbatches_ = 0;
  // The seconds spent in the timed steps, by kind of pass and stage.
  std::map<std::pair<schedule::PassKind, int>, double> spent_;
  // Since `idle_share` was last called.
  int64_t counted_steps_ = 0;
  double simulated_sum_ = 0;
  double busy_ = 0;
  double elapsed_ = 0;
};

}  // namespace vitpar::pipeline
