#pragma once

// The pipeline executor, which runs one step of a model by a schedule.

#include <memory>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/pipeline/model.h"
#include "vitpar/schedule/simulate.h"
#include "vitpar/schedule/transfers.h"

namespace vitpar::pipeline {

class Stopwatch;

// Runs any schedule over the mesh's pipeline ranks.
//
//   gradients.clear(microbatches);
//   const auto loss = executor.run(model);
//   gradients.finish(loss.sum, loss.count);
//   optimizer.step();
class Executor {
 public:
  // Every rank must pass the same schedule, which is validated, and the same costs, which decide
  // when receives are posted.
  Executor(const dist::Mesh& mesh, schedule::Schedule schedule, const schedule::Costs& costs = {});

  const schedule::Schedule& schedule() const { return schedule_; }
  // Returns the stages that this rank holds, in ascending order.
  std::vector<int> stages() const;

  // Runs this rank's passes. Each backward starts from `scale` times the microbatch's loss; a
  // schedule of forwards alone records no graph. Returns the total of the unscaled losses, in fp64,
  // on the last stage's rank and zeros on the others. Backward runs on the calling thread.
  Loss run(const Model& model, double scale = 1);

  // Returns when each of this rank's passes ran in the last `run`, in seconds from its start and in
  // the schedule's order. It waits for the device.
  std::vector<schedule::Interval> timings() const;

 private:
  dist::Mesh mesh_;
  schedule::Schedule schedule_;
  std::vector<schedule::Instruction> program_;
  std::shared_ptr<const Stopwatch> stopwatch_;
};

}  // namespace vitpar::pipeline
