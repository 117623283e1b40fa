#pragma once

#include "vitpar/optim/adamw.h"

namespace vitpar::optim {

// AdamW's arithmetic on this rank's stretch of one bucket.
class Update {
 public:
  // Tensors that are laid out as the bucket's gradient is.
  struct Stretch {
    at::Tensor weights, gradient, first_moments, second_moments;
    at::Tensor narrow;  // the model's copy of the weights, or the weights again
  };

  Update(const Bucket& bucket, Stretch stretch);

  // Makes update number `step` from the gradient times `factor`, and rounds the weights into their
  // copy. `step_count` is the same number on the device.
  void run(const AdamWOptions& options, double factor, int64_t step, const at::Tensor& step_count);

  // Our kernel only reads the gradient. This multiplies it by the last `factor`, if that is still
  // to be done.
  void scale_gradient();
  // The gradient is about to be cleared, so it need not be scaled any more.
  void forget_factor() { owed_factor_ = 1; }

 private:
  // The parameters' parts of the stretch that share a weight decay.
  struct Cohort {
    Tensors weights, gradients, first_moments, second_moments, narrow;
  };

  bool has_copy() const { return stretch_.narrow.dtype() != stretch_.weights.dtype(); }
  void run_kernel(const AdamWOptions& options, double factor, int64_t step) const;
  void run_reference(const Cohort& cohort, double weight_decay, const AdamWOptions& options,
                     const at::Tensor& step_count) const;

  Stretch stretch_;
  at::Tensor treatments_;  // as `AdamStep` takes them
  Cohort matrices_, vectors_;
  double owed_factor_ = 1;
};

}  // namespace vitpar::optim
