#pragma once

#include <torch/ordered_dict.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/dist/parameter.h"

namespace vitpar::optim {

using NamedParameters = torch::OrderedDict<std::string, at::Tensor>;

inline constexpr int64_t kDefaultBucketElements = int64_t{1} << 22;

struct GradientOptions {
  double clip = 0;  // the largest global norm; 0: none
  int64_t bucket_elements = kDefaultBucketElements;
  // Leaves a rounded copy in `.grad()` of each parameter that is narrower than fp32, for an
  // optimizer that looks there. The others' `.grad()` is the sum itself in any case.
  bool fill_narrow_grads = true;
};

struct StepResult {
  double loss = 0;       // the sum of what the pipeline, data and sequence ranks passed in
  double grad_norm = 0;  // before clipping
};

// A parameter and its place in the flat buffers.
struct Slot {
  std::string name;
  at::Tensor parameter;
  dist::Role role = dist::Role::residual;
  int64_t offset = 0;
  bool tied = false;    // see `dist::tie`
  bool repeat = false;  // of a tied one: an earlier copy counts in the norm, and this one does not

  // The parameter's part of `flat`, in its shape.
  at::Tensor of(const at::Tensor& flat) const {
    return flat.narrow(0, offset, parameter.numel()).view(parameter.sizes());
  }
};

// Data parallelism for any module and any optimizer: the parameters' gradients in one flat buffer
// of fp32 or better, which is summed over the mesh, a bucket at a time, while backward runs.
//
//   gradients.clear(microbatches);
//   for (each microbatch) { (loss_sum / targets_in_the_global_batch).backward(); }
//   gradients.finish();
//   optimizer.step();
//
// Gradients are added, never averaged: divide the loss by the global count. A parameter that no
// backward reaches has a zero gradient. Construct it on every rank, once the parameters have their
// device and type, and on the stream that trains. The replicas of each parameter take the first's
// values then.
class Gradients {
 public:
  Gradients(const NamedParameters& parameters, const dist::Mesh& mesh,
            const GradientOptions& options = {});

  // Starts a step in which this rank calls backward `backward_passes` times.
  void clear(int64_t backward_passes = 1);

  // Completes the sums and clips them. `loss` is this rank's share of the step's loss, if that is
  // wanted, and the same on each tensor rank. This is the step's one wait for the device. If the
  // loss or the norm is not finite, every rank throws.
  //
  // A caller that does not know the global count of targets before backward leaves its losses
  // undivided and passes its share of the count here. Gradients and loss are divided by the total.
  StepResult finish(const at::Tensor& loss = {}, std::optional<int64_t> count = {});

  const std::vector<Slot>& slots() const;
  const at::Tensor& flat() const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace vitpar::optim
