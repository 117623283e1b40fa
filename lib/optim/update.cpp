#include "update.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "../ops/launch.h"

namespace vitpar::optim {

using ops::kernels::AdamStep;

static_assert(dist::Packing::kRow % AdamStep::kRun == 0, "a run must not hold two parameters");

Update::Update(const Bucket& bucket, Stretch stretch) : stretch_(std::move(stretch)) {
  // What no slot covers is padding, or a frozen weight of a sharded block.
  const auto treatments =
      at::full({stretch_.weights.numel() / AdamStep::kRun}, AdamStep::kLeave, at::kByte);
  for (const Slot& slot : bucket.slots) {
    const Span part = bucket.packing.own_part(slot.place);
    if (part.empty()) {
      continue;
    }
    const bool decays = slot.parameter.dim() > 1;
    std::fill_n(treatments.data_ptr<uint8_t>() + part.begin / AdamStep::kRun,
                ceil_div(part.size(), AdamStep::kRun),
                decays ? AdamStep::kUpdateAndDecay : AdamStep::kUpdate);
    Cohort& cohort = decays ? matrices_ : vectors_;
    cohort.weights.push_back(narrow(stretch_.weights, 0, part));
    cohort.gradients.push_back(narrow(stretch_.gradient, 0, part));
    cohort.first_moments.push_back(narrow(stretch_.first_moments, 0, part));
    cohort.second_moments.push_back(narrow(stretch_.second_moments, 0, part));
    cohort.narrow.push_back(narrow(stretch_.narrow, 0, part));
  }
  treatments_ = treatments.to(stretch_.weights.device());
}

void Update::run(const AdamWOptions& options, double factor, int64_t step,
                 const at::Tensor& step_count) {
  owed_factor_ = factor;
  if (ops::kernels::take(ops::Kernel::adamw, stretch_.narrow)) {
    run_kernel(options, factor, step);
  } else {
    scale_gradient();
    run_reference(matrices_, options.weight_decay, options, step_count);
    run_reference(vectors_, 0, options, step_count);
  }
}

void Update::scale_gradient() {
  if (const double factor = std::exchange(owed_factor_, 1); factor != 1) {
    stretch_.gradient.mul_(factor);
  }
}

void Update::run_kernel(const AdamWOptions& options, double factor, int64_t step) const {
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step); };
  const auto single = [](double value) { return static_cast<float>(value); };
  const AdamStep job{.size = stretch_.weights.numel(),
                     .weights = stretch_.weights.data_ptr<float>(),
                     .gradient = stretch_.gradient.data_ptr<float>(),
                     .first = stretch_.first_moments.data_ptr<float>(),
                     .second = stretch_.second_moments.data_ptr<float>(),
                     .narrow = has_copy() ? stretch_.narrow.data_ptr() : nullptr,
                     .gradient_factor = single(factor),
                     .shrink = single(1 - options.lr * options.weight_decay),
                     .first_share = single(1 - options.beta1),
                     .second_share = single(1 - options.beta2),
                     .step = single(options.lr / correction(options.beta1)),
                     .root_correction = single(1 / std::sqrt(correction(options.beta2))),
                     .epsilon = single(options.epsilon),
                     .treatments = treatments_.data_ptr<uint8_t>()};
  ops::kernels::launch(job, stretch_.narrow, ceil_div(job.size, AdamStep::kStretch),
                       AdamStep::kStretch);
}

void Update::run_reference(const Cohort& cohort, double weight_decay, const AdamWOptions& options,
                           const at::Tensor& step_count) const {
  if (cohort.weights.empty()) {
    return;
  }
  at::_fused_adamw_(cohort.weights, cohort.gradients, cohort.first_moments, cohort.second_moments,
                    {}, Tensors(cohort.weights.size(), step_count), options.lr, options.beta1,
                    options.beta2, weight_decay, options.epsilon, /*amsgrad=*/false,
                    /*maximize=*/false);
  if (has_copy()) {
    at::_foreach_copy_(cohort.narrow, cohort.weights);
  }
}

}  // namespace vitpar::optim
