#pragma once

// The callbacks through which the pipeline executor runs a model.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "vitpar/dist/parameter.h"
#include "vitpar/ops/head.h"

namespace vitpar::pipeline {

// Says which stage runs on which microbatch. The model uses it to find side inputs, such as masks
// and targets.
struct Call {
  int stage = 0;
  int microbatch = 0;
  // If the schedule has W passes, the queue to give to `ops::linear` or an `ops::Microbatch`;
  // otherwise null. Any weight gradient that is not queued is computed in B.
  std::shared_ptr<dist::DeferredWork> deferred;
};

// The shape and type of a tensor that passes between stages.
struct TensorSpec {
  std::vector<int64_t> shape;
  at::ScalarType dtype = at::kFloat;
};

// The sum of the losses over this rank's targets, and their number. Both are the same on each
// tensor-parallel rank.
struct Loss {
  at::Tensor sum;
  int64_t count = 0;
};

// One microbatch in this rank's shard of the output layer, under vocabulary parallelism.
struct Head {
  ops::HeadShard shard;
  int64_t count = 0;  // the number of targets, as in `Loss`
  // Leaves the microbatch out of the summed loss. A rank that has run out of samples in an
  // evaluation must still join the collectives, with some other sample.
  bool is_stand_in = false;
};

// A model as a pipeline sees it.
struct Model {
  // Runs one stage, on the rank that holds it. Stage 0 is given no inputs and reads its own data.
  std::function<Tensors(const Tensors& inputs, const Call&)> forward;
  // Declares the inputs of the call's stage, which is 1 or later. It is called on that stage's rank
  // and on the previous stage's. The gradients of floating-point tensors are sent back.
  std::function<std::vector<TensorSpec>(const Call&)> inputs;
  // Computes the loss from the last stage's outputs.
  std::function<Loss(const Tensors& outputs, const Call&)> loss;

  // A schedule with vocabulary passes calls `embed` and `head` on every rank, and never `loss`.
  // Stage 0 is then given the sum of the ranks' `embed`. The last stage returns one tensor, which
  // `inputs` declares for the stage after it, and which every rank's `head` receives.
  std::function<at::Tensor(const Call&)> embed;
  std::function<Head(const at::Tensor& hidden, const Call&)> head;
};

}  // namespace vitpar::pipeline
