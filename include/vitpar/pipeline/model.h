#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "vitpar/dist/parameter.h"
#include "vitpar/ops/head.h"

namespace vitpar::pipeline {

// Which stage runs on which microbatch. Side inputs, such as masks and targets, are found by it.
struct Call {
  int stage = 0;
  int microbatch = 0;
  // Where the schedule has W passes, the queue to give `ops::linear` or an `ops::Microbatch`.
  // Otherwise null. Any weight gradient that is not queued is computed in B.
  std::shared_ptr<dist::DeferredWork> deferred;
};

struct TensorSpec {
  std::vector<int64_t> shape;
  at::ScalarType dtype = at::kFloat;
};

// Over this rank's targets, and the same on each tensor rank.
struct Loss {
  at::Tensor sum;
  int64_t count = 0;
};

struct Head {
  ops::HeadShard shard;
  int64_t count = 0;  // as in `Loss`
};

// A model as a pipeline sees it.
struct Model {
  // One stage, on the rank that holds it. Stage 0 is given no inputs and reads its own.
  std::function<Tensors(const Tensors& inputs, const Call&)> forward;
  // What the call's stage, 1 or later, is given; asked on that rank and on the one before. The
  // floating-point tensors have their gradients sent back.
  std::function<std::vector<TensorSpec>(const Call&)> inputs;
  // Of the last stage's outputs.
  std::function<Loss(const Tensors& outputs, const Call&)> loss;

  // A schedule with vocabulary passes calls these two on every rank, and never `loss`. Stage 0 is
  // then given the sum of the ranks' `embed`. The last stage returns one tensor, which `inputs`
  // declares for the stage after it, and every rank's `head` is given that.
  std::function<at::Tensor(const Call&)> embed;
  std::function<Head(const at::Tensor& hidden, const Call&)> head;
};

}  // namespace vitpar::pipeline
