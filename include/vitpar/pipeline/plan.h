#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "vitpar/core/span.h"
#include "vitpar/pipeline/executor.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::pipeline {

struct PlanOptions {
  schedule::Kind kind = schedule::Kind::one_f_one_b;
  schedule::Request request;   // with estimated costs, in any unit of time
  Span timed_steps{100, 110};  // counted from 0
  int64_t message_bytes = 0;   // between two stages, to time the link with
};

// The part of the passes' makespan in which a rank runs none, as a mean over the ranks.
struct IdleShare {
  double measured = 0;
  double simulated = 0;
};

// A schedule that starts from estimated costs and is made again, once, from the times that its
// passes took all over the job. That changes no result. Every rank makes the same calls.
class Plan {
 public:
  Plan(const dist::Mesh& mesh, const PlanOptions& options);

  Executor& executor() { return executor_; }
  const schedule::Schedule& schedule() const { return executor_.schedule(); }
  const schedule::Request& request() const { return options_.request; }

  // Notes the times of the executor's run. Returns whether it has now replanned.
  bool after_step();

  // Over the steps since the last call, each under the schedule that it ran.
  IdleShare idle_share();

 private:
  double time_link() const;
  void replan();

  dist::Mesh mesh_;
  PlanOptions options_;
  Executor executor_;
  double simulated_idle_;
  int64_t steps_ = 0;
  std::map<std::pair<schedule::PassKind, int>, double>
      spent_;  // seconds in the timed steps, by stage
  // Since `idle_share` was last called.
  int64_t counted_steps_ = 0;
  double simulated_sum_ = 0;
  double busy_ = 0;
  double elapsed_ = 0;
};

}  // namespace vitpar::pipeline
