#include "vitpar/dist/recompute.h"

#include <torch/csrc/autograd/autograd.h>

#include "vitpar/dist/differentiable.h"

namespace vitpar::dist {

at::Tensor recompute(const std::function<at::Tensor(const at::Tensor&)>& function,
                     const at::Tensor& x, const Tensors& parameters) {
  const auto with_parameters = [parameters](const at::Tensor& first) {
    Tensors all{first};
    all.insert(all.end(), parameters.begin(), parameters.end());
    return all;
  };
  // The inner pass only captures gradients. The outer one then reaches each parameter once, just as
  // it would with no recomputation, and that is what the optimizer's buckets count.
  const auto backward = [function, with_parameters](const BackwardCall& in) {
    const at::AutoGradMode record(true);
    const Tensors inputs = with_parameters(in.saved[0].detach().requires_grad_(in.needed[0]));
    Tensors wanted;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (in.needed[i]) {
        wanted.push_back(inputs[i]);
      }
    }
    const Tensors found =
        torch::autograd::grad({function(inputs[0])}, wanted, in.grads, false, false,
                              /*allow_unused=*/true);
    Tensors grads(inputs.size());
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      grads[i] = in.needed[i] ? found[next++] : at::Tensor();
    }
    return grads;
  };
  return differentiable(with_parameters(x),
                        [&]() -> Taped { return {{function(x)}, {x}, backward}; })[0];
}

}  // namespace vitpar::dist
