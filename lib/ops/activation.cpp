// The bias and activation function of the MLP, by our kernel or by ATen operations.

#include "vitpar/ops/activation.h"

#include <ATen/ATen.h>

#include "kernels/launch.h"
#include "vitpar/core/error.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"

namespace vitpar::ops {
namespace {

dist::Taped gelu_reference(const at::Tensor& x, const char* approximation) {
  const auto backward = [approximation](const dist::BackwardCall& in) {
    auto grad = in.grads[0].contiguous();
    return Tensors{at::gelu_backward_out(grad, grad, in.saved[0], approximation)};
  };
  return {{at::gelu(x, approximation)}, {x}, backward};
}

dist::Taped squared_relu_reference(const at::Tensor& x) {
  const auto backward = [](const dist::BackwardCall& in) {
    return Tensors{in.saved[0].relu().mul_(2).mul_(in.grads[0])};
  };
  return {{x.relu().square_()}, {x}, backward};
}

dist::Taped swiglu_reference(const at::Tensor& x) {
  const auto backward = [](const dist::BackwardCall& in) {
    const auto both = in.saved[0].detach();
    auto halves = both.chunk(2, -1);
    const auto up_grad = at::silu(halves[0]).mul_(in.grads[0]);
    at::silu_backward_out(halves[0], halves[1].mul_(in.grads[0]), halves[0]);
    halves[1].copy_(up_grad);
    return Tensors{both};
  };
  const auto halves = x.chunk(2, -1);
  return {{at::silu(halves[0]).mul_(halves[1])}, {x}, backward};
}

at::Tensor activate_reference(Activation kind, const at::Tensor& x) {
  if (kind == Activation::relu) {
    return x.relu_();
  }
  return dist::differentiable({x}, [&] {
    if (kind == Activation::squared_relu) {
      return squared_relu_reference(x);
    }
    return kind == Activation::swiglu
               ? swiglu_reference(x)
               : gelu_reference(x, kind == Activation::gelu ? "none" : "tanh");
  })[0];
}

}  // namespace

at::Tensor activate(Activation kind, const Biased& x) {
  using kernels::data_of;
  const bool gated = kind == Activation::swiglu;
  require(x.value.dim() > 0 && (!gated || x.value.size(-1) % 2 == 0) &&
              (!x.bias.defined() || x.bias.sizes() == at::IntArrayRef(x.value.size(-1))),
          "activate: the last dimension of ", x.value.sizes(),
          " must be the bias's, and even for SwiGLU");
  if (!kernels::has_kernel(Kernel::activation, x.value, {x.bias})) {
    return activate_reference(kind, x.sum());
  }
  const auto function = static_cast<kernels::Function>(kind);
  const int64_t inputs = x.value.size(-1);
  const int64_t width = gated ? inputs / 2 : inputs;
  const int64_t rows = x.value.numel() / inputs;
  // ReLU's derivative follows from its output, so the output can overwrite the input.
  const bool in_place = kind == Activation::relu;
  require(!(in_place || gated) || !x.value.is_leaf() || !x.value.requires_grad(),
          "activate: this would overwrite a leaf that needs a gradient");

  const auto backward = [=, bias = x.bias](const dist::BackwardCall& in) {
    const auto y_grad = in.grads[0].contiguous();
    const auto x_grad = gated ? in.saved[0].detach() : y_grad;
    const auto added = in_place ? at::Tensor() : kernels::dense(bias);
    const auto sums =
        kernels::launch(kernels::ActivateBackward{function, width, data_of(in.saved[0]),
                                                  data_of(added), data_of(y_grad), data_of(x_grad)},
                        y_grad, rows, width, in.needed[1] ? inputs : 0);
    if (gated) {
      x_grad.unsafeGetTensorImpl()->bump_version();  // so that a second backward is refused
    }
    return Tensors{x_grad, dist::contribute(bias, sums)};
  };
  return dist::differentiable({x.value, x.bias}, [&]() -> dist::Taped {
    const auto input = x.value.contiguous();
    auto shape = input.sizes().vec();
    shape.back() = width;
    const auto y = in_place ? input.variable_data() : at::empty(shape, input.options());
    kernels::launch(kernels::Activate{function, width, data_of(input),
                                      data_of(kernels::dense(x.bias)), data_of(y)},
                    y, rows, width);
    if (in_place && !input.is_inference()) {
      input.unsafeGetTensorImpl()->bump_version();  // so that autograd refuses other saved uses
    }
    return {{y}, {in_place ? y : input}, backward};
  })[0];
}

}  // namespace vitpar::ops
