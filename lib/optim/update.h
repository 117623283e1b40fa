#pragma once

#include <ATen/ATen.h>

#include <cmath>

#include "../ops/launch.h"
#include "vitpar/optim/adamw.h"

namespace vitpar::optim {

// Flat stretches of parameters that share a weight decay.
struct Cohort {
  double weight_decay = 0;
  Tensors weights, grads, first_moments, second_moments;
  Tensors narrow;  // the model's copies, or the weights again
};

// Multiplies the gradients by `factor`, makes update number `step` and rounds the weights into
// their copies. `step_count` is the same number on the device.
inline void update(const Cohort& cohort, const AdamWOptions& options, double factor, int64_t step,
                   const at::Tensor& step_count) {
  using ops::kernels::AdamStep;
  const bool has_copies = cohort.narrow[0].dtype() != cohort.weights[0].dtype();
  if (!ops::kernels::take(ops::Kernel::adamw, cohort.narrow[0])) {
    if (factor != 1) {
      at::_foreach_mul_(cohort.grads, factor);
    }
    at::_fused_adamw_(cohort.weights, cohort.grads, cohort.first_moments, cohort.second_moments, {},
                      Tensors(cohort.weights.size(), step_count), options.lr, options.beta1,
                      options.beta2, cohort.weight_decay, options.epsilon, /*amsgrad=*/false,
                      /*maximize=*/false);
    if (has_copies) {
      at::_foreach_copy_(cohort.narrow, cohort.weights);
    }
    return;
  }
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step); };
  const auto single = [](double value) { return static_cast<float>(value); };
  for (size_t i = 0; i < cohort.weights.size(); ++i) {
    const int64_t size = cohort.weights[i].numel();
    ops::kernels::launch(
        AdamStep{size, cohort.weights[i].data_ptr<float>(), cohort.grads[i].data_ptr<float>(),
                 cohort.first_moments[i].data_ptr<float>(),
                 cohort.second_moments[i].data_ptr<float>(),
                 has_copies ? cohort.narrow[i].data_ptr() : nullptr, single(factor),
                 single(1 - options.lr * cohort.weight_decay), single(1 - options.beta1),
                 single(1 - options.beta2), single(options.lr / correction(options.beta1)),
                 single(1 / std::sqrt(correction(options.beta2))), single(options.epsilon)},
        cohort.narrow[i], ceil_div(size, AdamStep::kStretch), AdamStep::kStretch);
  }
}

}  // namespace vitpar::optim
