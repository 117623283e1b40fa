#pragma once

// Runs a task's microbatches through a pipeline executor, and adds up their losses and metrics.

#include "feed.h"
#include "vitpar/log/records.h"
#include "vitpar/pipeline/executor.h"
#include "vitpar/train/task.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {

// One rank's share of what some microbatches have given. The shares of all ranks add up.
struct Totals {
  at::Tensor loss;     // the same on each tensor rank, as the optimizer takes it
  at::Tensor count;    // fp64, likewise: the sum of `Loss::count`
  at::Tensor metrics;  // fp64 on the device, for `Runner::means`
  // If they are wanted: those of each microbatch, on one of the ranks that compute the same. They
  // are flat, or [batch, this rank's tokens, width].
  std::optional<Tensors> predictions;
  BadSamples bad;
};

class Runner {
 public:
  // In a pipeline, this passes one sample through the stages to learn the shapes between them.
  // Every rank constructs it. The arguments must outlive it.
  Runner(Task& task, const Dataset& dataset, const Reader& reader, const nn::Stages& stages,
         const RunOptions& run);

  // Runs the executor's schedule on the feed's microbatches from `first` on. Each backward pass
  // starts from `scale` times its loss.
  Totals run(pipeline::Executor& executor, Feed& feed, int64_t first, double scale,
             bool keeps_predictions = false) const;

  // Takes the sum of all ranks' `Totals::metrics`, on the host.
  Metrics means(const at::Tensor& sums, int64_t targets) const;
  int64_t metric_count() const { return 3 * std::ssize(task_.options().metrics); }

  // Returns the bytes that one sample sends from the first stage to the second.
  int64_t message_bytes() const;

 private:
  using Specs = std::vector<pipeline::TensorSpec>;

  void learn_shapes(const Batch& sample, const nn::Stages& stages);
  Specs specs_of(int stage, int64_t samples) const;
  ops::Microbatch context_of(const Batch& batch, int64_t first_sample) const;
  Tensors embed(Tensors inputs, const ops::Microbatch& microbatch) const;
  Tensors targets_on_device(Tensors targets) const;
  at::Tensor take_loss(const Loss& loss, Totals& totals) const;

  Task& task_;
  const Dataset& dataset_;
  const RunOptions& run_;
  const dist::Mesh& mesh_;
  std::vector<Specs> outputs_;           // of each stage that sends any, for one sample
  std::vector<std::string> is_trained_;  // for each of those, '1' if it depends on a trained weight
};

}  // namespace vitpar::train
