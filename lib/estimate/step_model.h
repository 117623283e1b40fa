#pragma once

// The model of a step's time, in stages of growing cost, so that a search can give up on a layout
// as soon as a lower bound shows that it is too slow.

#include <map>
#include <tuple>

#include "pass_times.h"

namespace vitpar::train {

// How a pipeline cuts a model, for one tensor and one expert degree.
struct Cut {
  Cut(const ModelParts& parts, nn::Stages cut, const dist::MeshShape& mesh);

  nn::Stages stages;
  std::vector<std::vector<double>> counts;  // of each stage's parts, by their kind
  std::vector<RankParameters> held;         // by pipeline rank
};

// What one pipeline rank's weights cost in time, apart from computing with them.
struct StateTimes {
  double forward = 0, backward = 0;  // the traffic that each microbatch's passes wait for
  double after_backward = 0;         // the traffic that is left when the last pass has ended
  double update = 0;
  double after_update = 0;  // gathering the new weights, as far as forward does not hide it
};

// `forward` and `backward` are the rank's work on one microbatch, which can hide traffic.
StateTimes time_state(const RankParameters& held, const RunOptions& run, std::string_view backend,
                      const Clock& clock, double forward, double backward);

// Returns the time that a rule of whole matrices adds to the update, or 0 for any other rule.
double time_matrix_update(const MatrixWork& work, const RankParameters& held,
                          const optim::UpdateRule& rule, const RunOptions& run, const Clock& clock);

// Simulates schedules, and remembers those that do not depend on the costs.
class Simulator {
 public:
  struct Outcome {
    double makespan = 0;
    std::vector<double> ends, peak_memory;  // by rank
    double passes = 0;                      // that were simulated
  };

  // A long step is extrapolated from two short ones. Planned schedules get only a first draft.
  Outcome run(schedule::Kind kind, schedule::Request request);
  // Returns how many forward passes each stage runs before its rank's first backward pass, at
  // least. The kind must not be a planned one.
  const std::vector<int>& warm_up(schedule::Kind kind, schedule::Request request);

 private:
  struct Pattern {
    schedule::Schedule schedule;
    std::vector<int> warm_up;
  };
  const Pattern& pattern(schedule::Kind kind, const schedule::Request& request);
  Outcome run_whole(schedule::Kind kind, const schedule::Request& request);

  std::map<std::tuple<schedule::Kind, int, int, int>, Pattern> patterns_;
};

// One layout's passes and traffic, before its schedule is simulated.
class Sketch {
 public:
  // `costs` gives the memory that the passes hold.
  Sketch(const ModelParts& parts, const std::vector<PassTimes>& times, const Cut& cut,
         schedule::Costs costs, const RunOptions& run, std::string_view backend,
         const Clock& clock);

  // Returns what the planner and the simulator are given, with times in seconds.
  const schedule::Request& request() const { return request_; }
  // Returns a time that no schedule of this kind beats.
  double least_seconds() const;
  StepTime finish(const Simulator::Outcome& outcome) const;

 private:
  void add_vocabulary(const PassTimes& head, double message_bytes, const RunOptions& run,
                      const Clock& clock);
  double last_seconds() const;

  schedule::Kind kind_;
  const nn::Stages* stages_;
  schedule::Request request_;
  double threads_per_core_;
  StepTime mean_;                  // of the ranks' work on one microbatch
  std::vector<double> work_;       // each rank's on one microbatch
  std::vector<StateTimes> state_;  // by rank
  double closing_ = 0;             // the all-reduce that ends the step
};

}  // namespace vitpar::train
