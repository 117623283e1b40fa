#pragma once

// Stochastic gradient descent with momentum.

#include "vitpar/core/error.h"
#include "vitpar/optim/update_rule.h"

namespace vitpar::optim {

// The update of `torch::optim::SGD`, in which weight decay is added to the gradient:
//
//   v = momentum v + (g + weight_decay w);   w = w - lr v
class SgdRule : public UpdateRule {
 public:
  explicit SgdRule(double momentum = 0.9) : momentum_(momentum) {
    require(momentum >= 0 && momentum < 1, "SGD: the momentum ", momentum, " is not in [0, 1)");
  }

  std::string name() const override { return "sgd"; }
  std::vector<std::string> state_names() const override { return {"momentum"}; }

  void update(const Part& part, const Step& step) const override {
    const at::Tensor& velocity = part.state[0];
    velocity.mul_(momentum_).add_(part.gradient);
    if (step.weight_decay > 0) {
      velocity.add_(part.weights, step.weight_decay);
    }
    part.weights.add_(velocity, -step.lr);
  }

 private:
  double momentum_;
};

}  // namespace vitpar::optim
