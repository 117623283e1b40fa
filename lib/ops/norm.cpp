#include "vitpar/ops/norm.h"

#include <ATen/ATen.h>

#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"

namespace vitpar::ops {
namespace {

at::Tensor contribute_term(const at::Tensor& parameter, const at::Tensor& term) {
  if (!term.defined()) {
    return {};
  }
  return dist::contribute(parameter, [&](const at::Tensor& sum) { sum.add_(term); });
}

// Given 16-bit tensors, LibTorch's CPU kernel keeps its statistics and its sums over rows in 16
// bits. Its GPU kernel keeps them in fp32.
at::Tensor widen_on_cpu(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() ? widen(tensor) : tensor;
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double epsilon) {
  const auto backward = [weight, bias](const dist::BackwardCall& in) {
    const auto& input = in.saved[0];
    const auto [grad, weight_grad, bias_grad] = at::native_layer_norm_backward(
        widen_on_cpu(in.grads[0]).contiguous(), widen_on_cpu(input), weight.sizes(), in.saved[1],
        in.saved[2], widen_on_cpu(weight), widen_on_cpu(bias),
        {in.needed[0], in.needed[1], in.needed[2]});
    return Tensors{grad.defined() ? grad.to(input.scalar_type()) : grad,
                   contribute_term(weight, weight_grad), contribute_term(bias, bias_grad)};
  };
  return dist::differentiable({x, weight, bias}, [&]() -> dist::Taped {
    auto [y, mean, inverse_deviation] =
        at::native_layer_norm(x, weight.sizes(), widen_on_cpu(weight), widen_on_cpu(bias), epsilon);
    return {{y}, {x, mean, inverse_deviation}, backward};
  })[0];
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const auto backward = [weight](const dist::BackwardCall& in) {
    const auto& inverse_rms = in.saved[1];
    const auto unit = in.saved[0] * inverse_rms;
    const auto grad = widen(in.grads[0]);
    const auto scaled = grad * weight;
    const auto along = (scaled * unit).mean(-1, /*keepdim=*/true);
    const auto input_grad = scaled.addcmul_(unit, along, -1).mul_(inverse_rms);
    const auto weight_grad =
        in.needed[1] ? (grad * unit).sum_to_size(weight.sizes()) : at::Tensor();
    return Tensors{input_grad.to(in.saved[0].scalar_type()), contribute_term(weight, weight_grad)};
  };
  return dist::differentiable({x, weight}, [&]() -> dist::Taped {
    const auto wide = widen(x);
    const auto inverse_rms = wide.square().mean(-1, /*keepdim=*/true).add_(epsilon).rsqrt_();
    return {{(wide * inverse_rms).mul_(weight).to(x.scalar_type())}, {x, inverse_rms}, backward};
  })[0];
}

}  // namespace vitpar::ops
