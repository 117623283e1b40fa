// Runs AdamW through our one-pass kernel, or else through LibTorch's fused operation.

#include "vitpar/optim/adamw.h"

#include <ATen/ATen.h>

#include <cmath>

#include "kernels/launch.h"

namespace vitpar::optim {

void AdamWRule::update_all(const std::vector<Part>& parts, const Step& step) const {
  Tensors weights, gradients, first_moments, second_moments;
  for (const Part& part : parts) {
    weights.push_back(part.weights);
    gradients.push_back(part.gradient);
    first_moments.push_back(part.state[0]);
    second_moments.push_back(part.state[1]);
  }
  const auto number = at::full({}, step.number, weights.at(0).options().dtype(at::kFloat));
  at::_fused_adamw_(weights, gradients, first_moments, second_moments, {},
                    Tensors(parts.size(), number), step.lr, beta1_, beta2_, step.weight_decay,
                    epsilon_,
                    /*amsgrad=*/false, /*maximize=*/false);
}

bool AdamWRule::update_flat(const FlatUpdate& flat) const {
  using ops::kernels::AdamStep;
  static_assert(dist::Packing::kRow == AdamStep::kRun && FlatUpdate::leave == AdamStep::kLeave &&
                FlatUpdate::update == AdamStep::kUpdate &&
                FlatUpdate::update_and_decay == AdamStep::kUpdateAndDecay);
  if (!ops::kernels::has_kernel(ops::Kernel::adamw, flat.rounded)) {
    return false;
  }
  const Step& step = flat.step;
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step.number); };
  const auto single = [](double value) { return static_cast<float>(value); };
  const bool rounds = flat.rounded.dtype() != flat.weights.dtype();
  const AdamStep job{.size = flat.weights.numel(),
                     .weights = flat.weights.data_ptr<float>(),
                     .gradient = flat.gradient.data_ptr<float>(),
                     .first = flat.state[0].data_ptr<float>(),
                     .second = flat.state[1].data_ptr<float>(),
                     .narrow = rounds ? flat.rounded.data_ptr() : nullptr,
                     .gradient_factor = single(flat.gradient_factor),
                     .shrink = single(1 - step.lr * step.weight_decay),
                     .first_share = single(1 - beta1_),
                     .second_share = single(1 - beta2_),
                     .step = single(step.lr / correction(beta1_)),
                     .root_correction = single(1 / std::sqrt(correction(beta2_))),
                     .epsilon = single(epsilon_),
                     .treatments = flat.rows.data_ptr<uint8_t>()};
  ops::kernels::launch(job, flat.rounded, ceil_div(job.size, AdamStep::kChunk), AdamStep::kChunk);
  return true;
}

}  // namespace vitpar::optim
