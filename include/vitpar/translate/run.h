#pragma once

// A run's settings, resolved once into the small structs that the trainer and the estimates read.

#include <optional>
#include <vector>

#include "vitpar/config/resolve.h"
#include "vitpar/nn/scope.h"
#include "vitpar/optim/lr_schedule.h"
#include "vitpar/optim/optimizer.h"

namespace vitpar::train {

// How the ranks share a run. It changes speed and memory, and no result.
struct Layout {
  int ranks = 1;
  dist::MeshShape mesh;
  int64_t micro_batch_size = 0;
  int64_t microbatches = 0;  // in a step of the largest batch, on each data-parallel rank
  nn::Recompute recompute = nn::Recompute::none;

  schedule::Kind schedule = schedule::Kind::one_f_one_b;
  int stages_per_rank = 1;
  std::optional<int> max_pending_backward;
  schedule::Vocabulary vocabulary = schedule::Vocabulary::none;
  bool balances_layers = false;  // whether the end stages get fewer layers, for their other work
  std::optional<int64_t> last_stage_layers;
  Span timed_steps;  // after which the schedule is planned again

  // Returns the number of ranks that hold the same weights: data x ring x Ulysses.
  int replicas() const { return ranks / mesh.pipeline / mesh.tensor; }
  // Returns the number of ranks that share the optimizer's state.
  int shards() const {
    if (mesh.zero_stage.value_or(0) == 0) {
      return 1;
    }
    return mesh.shard > 0 ? mesh.shard : replicas();
  }
};

// Which samples a run reads.
struct Batches {
  int64_t size = 0;                  // of the global batch; the largest, if it changes
  int64_t iterations = 0;            // of the whole run, which may take several jobs
  std::vector<int64_t> skipped;      // the iterations that make no update, counted from 1
  std::optional<int64_t> evaluated;  // the global batches of an evaluation; default: the split
  int64_t max_bad_samples = 0;
  std::optional<int> workers;      // the threads that read ahead
  config::BatchSchedule schedule;  // from where this job begins
};

struct RunOptions {
  Layout layout;
  Batches batches;
  optim::OptimizerOptions optimizer;
  at::ScalarType dtype = at::kFloat;  // of the weights and activations
  uint64_t seed = 0;
  bool deterministic = false;  // as in `ops::Microbatch`
  int64_t log_interval = 1;
  bool logs_each_expert = false;
};

RunOptions run_options(const config::Settings& settings, const config::Resolved& resolved);

// Returns the learning rate's schedule, which counts samples.
optim::LrSchedule lr_schedule(const config::Settings& settings, const config::Resolved& resolved);
std::string name_of(optim::Decay decay);     // as --lr-decay-style takes it
std::string name_of(optim::WsdDecay decay);  // as --lr-wsd-decay-style takes it

at::ScalarType compute_type(const config::Settings& settings);
dist::JobOptions job_options(const config::Settings& settings);
dist::WorldOptions world_options(const config::Settings& settings);

}  // namespace vitpar::train
