// pretrain_gpt with an update rule of your own, and a parameter group. The rule gets master
// weights, ZeRO and checkpoints from the optimizer.
//
//   build/examples/own_rule --nproc 2 --zero-stage 3 --data-path my.txt

#include "vitpar/train.h"

namespace {

using namespace vitpar;

// RMSProp (Tieleman and Hinton, 2012), with decoupled weight decay.
class RmsProp : public optim::UpdateRule {
 public:
  explicit RmsProp(double alpha) : alpha_(alpha) {}

  std::string name() const override { return "rmsprop"; }
  std::vector<std::string> state_names() const override { return {"mean_square"}; }

  void update(const optim::Part& part, const optim::Step& step) const override {
    const at::Tensor& mean_square = part.state[0];
    mean_square.lerp_(part.gradient.square(), 1 - alpha_);
    part.weights.mul_(1 - step.lr * step.weight_decay);
    part.weights.addcdiv_(part.gradient, mean_square.sqrt() + 1e-6, -step.lr);
  }

 private:
  double alpha_;
};

}  // namespace

int main(int argc, char** argv) {
  train::Recipe recipe = tasks::gpt_recipe("own_rule");
  recipe.defaults =
      "--mock-data --num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 32 "
      "--global-batch-size 12 --train-iters 20 --eval-iters 1 --lr 1e-3 --optimizer rmsprop";
  recipe.options = {{.name = "rmsprop-alpha",
                     .initial = 0.99,
                     .help = "The decay of the mean square.",
                     .least = 0,
                     .most = 1}};
  recipe.optimizers["rmsprop"] = [](const train::Setup& setup) {
    return std::make_shared<RmsProp>(setup.option<double>("rmsprop-alpha"));
  };
  // The two tables train at half the rate, and without decay.
  recipe.groups = [](const train::Setup& /*setup*/) {
    return std::vector<optim::ParameterGroup>{
        {.names = {"embedding.*", "positions.*"}, .lr_factor = 0.5, .weight_decay = 0}};
  };
  return train::main(argc, argv, recipe);
}
