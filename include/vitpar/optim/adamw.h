#pragma once

// AdamW (Loshchilov and Hutter, 2019), as an update rule and as a ready optimizer.

#include "vitpar/optim/optimizer.h"

namespace vitpar::optim {

// The update of `torch::optim::AdamW`. With m̂ and v̂ as the moments after their bias correction:
//
//   w = w - lr (m̂ / (sqrt(v̂) + epsilon) + weight_decay w)
class AdamWRule : public UpdateRule {
 public:
  explicit AdamWRule(double beta1 = 0.9, double beta2 = 0.999, double epsilon = 1e-8)
      : beta1_(beta1), beta2_(beta2), epsilon_(epsilon) {
    require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, "AdamW: the betas ", beta1, " and ",
            beta2, " are not both in [0, 1)");
    require(epsilon > 0, "AdamW: epsilon ", epsilon, " must be positive");
  }

  std::string name() const override { return "adam"; }
  std::vector<std::string> state_names() const override {
    return {"first_moment", "second_moment"};
  }

  void update(const Part& part, const Step& step) const override { update_all({part}, step); }
  void update_all(const std::vector<Part>& parts, const Step& step) const override;
  bool update_flat(const FlatUpdate& flat) const override;

 private:
  double beta1_, beta2_, epsilon_;
};

// The arguments of `AdamWRule`, and the members of `OptimizerOptions`.
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  double clip = 0;
  std::optional<int64_t> bucket_elements;
  int zero_stage = 0;
  std::optional<LossScaleOptions> loss_scale;
  bool overlap_weight_gather = false;
  std::vector<ParameterGroup> groups;
  double ema_decay = 0;
};

// An `Optimizer` with an `AdamWRule`.
class AdamW : public Optimizer {
 public:
  AdamW(const NamedParameters& parameters, const dist::Mesh& mesh, const AdamWOptions& options = {})
      : Optimizer(parameters, mesh,
                  std::make_shared<AdamWRule>(options.beta1, options.beta2, options.epsilon),
                  {.lr = options.lr,
                   .weight_decay = options.weight_decay,
                   .clip = options.clip,
                   .bucket_elements = options.bucket_elements,
                   .zero_stage = options.zero_stage,
                   .loss_scale = options.loss_scale,
                   .overlap_weight_gather = options.overlap_weight_gather,
                   .groups = options.groups,
                   .ema_decay = options.ema_decay}) {}
};

}  // namespace vitpar::optim
