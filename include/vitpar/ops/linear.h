#pragma once

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/addmm.h>

#include <memory>

#include "vitpar/core/error.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/ops/accumulate.h"

namespace vitpar::ops {

struct LinearCall {
  // If set, backward computes only the input's gradient and queues the others here.
  std::shared_ptr<dist::DeferredWork> deferred;
};

// x: [..., in], weight: [out, in], bias: [out] or undefined. Returns [..., out].
// The weight's and the bias's gradients go straight into their sinks, or else into `.grad()`.
inline at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {},
                         const LinearCall& call = {}) {
  require(x.dim() > 0 && weight.dim() == 2 && x.size(-1) == weight.size(1),
          "linear: an input of shape ", x.sizes(), " does not fit a weight of shape ",
          weight.sizes());
  const auto backward = [weight, bias, call,
                         shape = x.sizes().vec()](const dist::BackwardCall& in) {
    const auto rows = in.saved[0];
    const auto grad = in.grads[0].reshape({rows.size(0), weight.size(0)});
    Tensors grads(3);
    if (in.needed[0]) {
      grads[0] = grad.mm(in.saved[1]).view(shape);
    }
    if (in.needed[1]) {
      const auto add = [=](const at::Tensor& sum) { accumulate_product(sum, grad.t(), rows); };
      grads[1] = dist::contribute(weight, add, call.deferred.get());
    }
    if (in.needed[2]) {
      const auto add = [=](const at::Tensor& sum) {
        sum.add_(grad.sum(0, false, sum.scalar_type()));
      };
      grads[2] = dist::contribute(bias, add, call.deferred.get());
    }
    return grads;
  };
  return dist::differentiable({x, weight, bias}, [&]() -> dist::Taped {
    const auto rows = x.detach().unsqueeze(0).flatten(0, -2);
    const auto y = bias.defined() ? at::addmm(bias, rows, weight.t()) : rows.mm(weight.t());
    auto shape = x.sizes().vec();
    shape.back() = weight.size(0);
    // Autograd would forbid changing a true view in place.
    return {{at::_unsafe_view(y, shape)}, {rows, weight}, backward};
  })[0];
}

}  // namespace vitpar::ops
