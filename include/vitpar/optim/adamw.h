#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "vitpar/optim/gradients.h"

namespace vitpar::optim {

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;  // not of biases, norms or other vectors
  double clip = 0;             // the largest global gradient norm; 0: none
  int64_t bucket_elements = kDefaultBucketElements;
};

// AdamW over a mesh, for any module: `Gradients`, and a fused update of master weights in fp32 or
// better. It moves the parameters into flat buffers; they keep their identity and type.
class AdamW {
 public:
  AdamW(const NamedParameters& parameters, const dist::Mesh& mesh,
        const AdamWOptions& options = {});

  // Starts a step in which this rank calls backward `backward_passes` times.
  void zero_grad(int64_t backward_passes = 1) { gradients_.clear(backward_passes); }

  // Reduces, clips and updates. The arguments are those of `Gradients::finish`.
  StepResult step(const at::Tensor& loss = {}, std::optional<int64_t> count = {});

  void set_lr(double lr);

  // Takes the master weights afresh from the parameters at the next step. Writes to a parameter are
  // noticed without this, but not those through `.data()` to one narrower than fp32 after step 1.
  void reload_weights() { versions_.assign(gradients_.slots().size(), -1); }

  const Gradients& gradients() const { return gradients_; }
  // The weights at full precision, laid out as the gradients are.
  const at::Tensor& master() const { return master_; }

 private:
  // The parameters that share a weight decay.
  struct Cohort {
    double weight_decay = 0;
    Tensors weights, grads, first_moments, second_moments, steps;
  };

  void adopt_outside_changes();

  AdamWOptions options_;
  Gradients gradients_;
  at::Tensor master_;
  at::Tensor step_count_;
  std::map<at::ScalarType, at::Tensor> narrow_copies_;
  std::vector<int64_t> versions_;
  std::vector<Cohort> cohorts_;
};

}  // namespace vitpar::optim
