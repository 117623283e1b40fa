#include "vitpar/optim/adamw.h"

#include <ATen/ATen.h>

namespace vitpar::optim {

AdamW::AdamW(const NamedParameters& parameters, const dist::Mesh& mesh, const AdamWOptions& options)
    : options_(options),
      gradients_(parameters, mesh,
                 {.clip = options.clip,
                  .bucket_elements = options.bucket_elements,
                  .fill_narrow_grads = false}),
      master_(at::zeros_like(gradients_.flat())),
      step_count_(at::zeros({}, master_.options().dtype(at::kFloat))),
      cohorts_{{.weight_decay = options.weight_decay}, {.weight_decay = 0}} {
  set_lr(options.lr);
  require(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
          "AdamW: the betas ", options.beta1, " and ", options.beta2, " are not both in [0, 1)");
  require(options.epsilon > 0 && options.weight_decay >= 0, "AdamW: epsilon ", options.epsilon,
          " must be positive and the weight decay ", options.weight_decay, " not negative");

  const at::NoGradGuard no_grad;
  const auto first_moments = at::zeros_like(master_);
  const auto second_moments = at::zeros_like(master_);
  for (const auto& slot : gradients_.slots()) {
    const auto& parameter = slot.parameter;
    auto storage = slot.of(master_).copy_(parameter);
    if (parameter.dtype() != master_.dtype()) {
      auto& copy = narrow_copies_[parameter.scalar_type()];
      if (!copy.defined()) {
        copy = at::zeros_like(master_, parameter.options());
      }
      storage = slot.of(copy).copy_(parameter);
    }
    parameter.set_data(storage);

    auto& cohort = cohorts_[parameter.dim() > 1 ? 0 : 1];
    cohort.weights.push_back(slot.of(master_));
    cohort.grads.push_back(slot.of(gradients_.flat()));
    cohort.first_moments.push_back(slot.of(first_moments));
    cohort.second_moments.push_back(slot.of(second_moments));
    cohort.steps.push_back(step_count_);
  }
  reload_weights();
  std::erase_if(cohorts_, [](const Cohort& cohort) { return cohort.weights.empty(); });
}

void AdamW::set_lr(double lr) {
  require(lr >= 0, "AdamW: the learning rate ", lr, " is negative or not a number");
  options_.lr = lr;
}

// Weights that were written or replaced since the last step, by a load for one, would otherwise be
// overwritten from stale masters or never updated.
void AdamW::adopt_outside_changes() {
  const auto& slots = gradients_.slots();
  for (size_t i = 0; i < slots.size(); ++i) {
    const auto& parameter = slots[i].parameter;
    const auto copy = narrow_copies_.find(parameter.scalar_type());
    const bool is_narrow = copy != narrow_copies_.end();
    const auto& home = is_narrow ? copy->second : master_;
    const bool moved = !parameter.is_alias_of(home);
    if (moved || (is_narrow && parameter._version() != versions_[i])) {
      require(parameter.dtype() == home.dtype() && parameter.device() == home.device(),
              "AdamW: ", slots[i].name,
              " has changed its type or device; make the optimizer after the move");
      slots[i].of(master_).copy_(parameter);
      parameter.set_data(slots[i].of(home));
      versions_[i] = parameter._version();
    }
  }
}

StepResult AdamW::step(const at::Tensor& loss, std::optional<int64_t> count) {
  const at::NoGradGuard no_grad;
  const StepResult result = gradients_.finish(loss, count);
  adopt_outside_changes();
  step_count_.add_(1);
  for (const auto& cohort : cohorts_) {
    at::_fused_adamw_(cohort.weights, cohort.grads, cohort.first_moments, cohort.second_moments, {},
                      cohort.steps, options_.lr, options_.beta1, options_.beta2,
                      cohort.weight_decay, options_.epsilon, /*amsgrad=*/false, /*maximize=*/false);
  }
  for (const auto& [type, copy] : narrow_copies_) {
    copy.copy_(master_);
  }
  return result;
}

}  // namespace vitpar::optim
