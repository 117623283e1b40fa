// Runs a function without a graph, and again with one when backward comes to it.

#include "vitpar/dist/recompute.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <optional>

#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/generator.h"
#include "vitpar/dist/parameter.h"

namespace vitpar::dist {

at::Tensor recompute(const std::function<at::Tensor(const at::Tensor&)>& function,
                     const at::Tensor& x, const Tensors& parameters) {
  const auto with_parameters = [parameters](const at::Tensor& first) {
    Tensors all{first};
    all.insert(all.end(), parameters.begin(), parameters.end());
    return all;
  };
  // It stays empty for a function that draws nothing, as vitpar's own modules do.
  const auto draws = std::make_shared<std::optional<GeneratorState>>();
  const auto repeat = [function, draws](const at::Tensor& input) {
    if (!*draws) {
      return function(input);
    }
    const auto back =
        c10::make_scope_exit([now = GeneratorState(input.device())] { now.restore(); });
    (*draws)->restore();
    return function(input);
  };
  // The inner pass only captures gradients. The outer one then reaches each parameter once, just as
  // it would with no recomputation, and that is what the optimizer's buckets count.
  const auto backward = [repeat, with_parameters](const BackwardCall& in) {
    const detail::NestedBackward nested;
    const at::AutoGradMode record(true);
    const Tensors inputs = with_parameters(in.saved[0].detach().requires_grad_(in.needed[0]));
    Tensors wanted;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (in.needed[i]) {
        wanted.push_back(inputs[i]);
      }
    }
    const Tensors found = torch::autograd::grad({repeat(inputs[0])}, wanted, in.grads, false, false,
                                                /*allow_unused=*/true);
    Tensors grads(inputs.size());
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      grads[i] = in.needed[i] ? found[next++] : at::Tensor();
    }
    return grads;
  };
  return differentiable(with_parameters(x), [&]() -> Taped {
    const GeneratorState before(x.device());
    const auto output = function(x);
    if (before.has_advanced()) {
      draws->emplace(before);
    }
    return {{output}, {x}, backward};
  })[0];
}

}  // namespace vitpar::dist
