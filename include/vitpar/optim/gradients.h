#pragma once

// Data parallelism for any module and any of LibTorch's optimizers.

#include <c10/util/Exception.h>  // which the next one needs
#include <torch/ordered_dict.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/optim/bucket.h"
#include "vitpar/optim/loss_scale.h"

namespace vitpar::optim {

using NamedParameters = torch::OrderedDict<std::string, at::Tensor>;

inline constexpr int64_t kDefaultBucketElements = int64_t{1} << 22;

// The size of a bucket where none is asked for. `backend` is as `dist::Group::backend` names it.
// NCCL needs large messages to reach its bandwidth, and larger ones the longer its ring, so it gets
// Megatron-LM's size. From ZeRO 2 on a bucket is working memory, and does not grow with the ranks.
inline int64_t default_bucket_elements(std::string_view backend, int64_t replicas, int zero_stage) {
  if (backend != "nccl") {
    return kDefaultBucketElements;
  }
  return 1'000'000 * std::max<int64_t>(40, zero_stage < 2 ? replicas : 0);
}

struct GradientOptions {
  double clip = 0;                             // the largest global norm; 0: none
  std::optional<int64_t> bucket_elements;      // or `default_bucket_elements`
  std::optional<LossScaleOptions> loss_scale;  // for fp16
};

// A number of targets. A tensor of one number may be a fraction, and spares a wait for the device.
using Count = std::variant<int64_t, at::Tensor>;

struct StepResult {
  double loss = 0;       // the sum of what the pipeline, data and sequence ranks passed in
  double grad_norm = 0;  // before clipping
  bool skipped = false;  // the scaled gradients overflowed on some rank, so nobody may update
  at::Tensor tallies;    // the sum of what all the ranks passed in, in fp64 on the host
  bool vetoed = false;   // some rank has called the step off, so it is skipped too
  double count = 0;      // the sum of the counts that the ranks passed in
};

// Keeps the parameters' gradients in flat buckets of fp32 or better, and sums them over the mesh
// while backward runs.
//
//   gradients.clear(microbatches);
//   for (each microbatch) { (loss_sum / targets_in_the_global_batch).backward(); }
//   gradients.finish();
//   optimizer.step();
//
// Gradients are added, never averaged: divide the loss by the global count. Construct this on
// every rank, once the parameters have their device and type. The replicas of each parameter then
// take the first replica's values.
class Gradients {
 public:
  Gradients(const NamedParameters& parameters, const dist::Mesh& mesh,
            const GradientOptions& options = {});

  // Starts a step in which this rank calls backward `backward_passes` times. The step runs on the
  // stream that is current now.
  void clear(int64_t backward_passes = 1);

  // Completes the sums and clips them. `loss` is this rank's share of the step's loss, if that is
  // wanted, and the same on each tensor rank. This is the step's one wait for the device. If the
  // loss or the norm is not finite, every rank throws `NotFinite` or, with a loss scale, skips.
  // Each `.grad()` is then the gradient, unscaled and rounded to its parameter's type. It is
  // undefined for a parameter that no rank's backward has reached, so `torch::optim` skips it.
  //
  // A caller that does not know the global count of targets before backward leaves its losses
  // undivided and passes its share of the count here. Gradients and loss are divided by the total.
  //
  // `tallies` is a vector of the caller's own numbers, as long on every rank. It is summed over the
  // world in the norm's all-reduce, which saves the caller a collective and a wait.
  //
  // `veto` travels with them, and is set on every rank or on none. If it is true on any, as where
  // a batch could not be read, all skip the step whatever its numbers, and the loss scale stays.
  StepResult finish(const at::Tensor& loss = {}, const std::optional<Count>& count = {},
                    const at::Tensor& tallies = {}, std::optional<bool> veto = {});

  // What to multiply each loss by before backward: 1, unless the options have a loss scale.
  double loss_scale() const;

  const std::vector<Bucket>& buckets() const;

 private:
  friend class Optimizer;
  class State;

  // For an optimizer that reads the buckets, where each rank may have only a shard.
  Gradients(const NamedParameters& parameters, const dist::Mesh& mesh,
            const GradientOptions& options, int zero_stage, bool overlap_weight_gather);
  // Also returns the factor that unscales and clips the buckets, which it leaves to the caller.
  std::pair<StepResult, double> finish_buckets(const at::Tensor& loss,
                                               const std::optional<Count>& count,
                                               const at::Tensor& tallies, std::optional<bool> veto);
  std::optional<LossScale>& scaler() const;
  // Returns the buckets that hold only frozen parameters, and so have no gradient.
  const std::vector<Bucket>& frozen_buckets() const;

  std::shared_ptr<State> state_;
};

}  // namespace vitpar::optim
