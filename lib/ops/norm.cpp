// The norms and the residual addition, by our fused kernel or by ATen operations.

#include "vitpar/ops/norm.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "kernels/launch.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/ops/dropout.h"

namespace vitpar::ops {
namespace {

// Given 16-bit tensors, LibTorch's CPU kernel keeps its statistics and its sums over rows in 16
// bits. Its GPU kernel keeps them in fp32.
at::Tensor widen_on_cpu(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() ? widen(tensor) : tensor;
}

at::Tensor layer_norm_reference(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, double epsilon) {
  const auto backward = [weight, bias](const dist::BackwardCall& in) {
    const auto& input = in.saved[0];
    const auto [grad, weight_grad, bias_grad] = at::native_layer_norm_backward(
        widen_on_cpu(in.grads[0]).contiguous(), widen_on_cpu(input), weight.sizes(), in.saved[1],
        in.saved[2], widen_on_cpu(weight), widen_on_cpu(bias),
        {in.needed[0], in.needed[1], in.needed[2]});
    return Tensors{grad.defined() ? grad.to(input.scalar_type()) : grad,
                   dist::contribute(weight, weight_grad), dist::contribute(bias, bias_grad)};
  };
  return dist::differentiable({x, weight, bias}, [&]() -> dist::Taped {
    auto [y, mean, inverse_deviation] =
        at::native_layer_norm(x, weight.sizes(), widen_on_cpu(weight), widen_on_cpu(bias), epsilon);
    return {{y}, {x, mean, inverse_deviation}, backward};
  })[0];
}

at::Tensor rms_norm_reference(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const auto backward = [weight](const dist::BackwardCall& in) {
    const auto& inverse_rms = in.saved[1];
    const auto unit = in.saved[0] * inverse_rms;
    const auto grad = widen(in.grads[0]);
    const auto scaled = grad * weight;
    const auto along = (scaled * unit).mean(-1, /*keepdim=*/true);
    const auto input_grad = scaled.addcmul_(unit, along, -1).mul_(inverse_rms);
    const auto weight_grad =
        in.needed[1] ? (grad * unit).sum_to_size(weight.sizes()) : at::Tensor();
    return Tensors{input_grad.to(in.saved[0].scalar_type()), dist::contribute(weight, weight_grad)};
  };
  return dist::differentiable({x, weight}, [&]() -> dist::Taped {
    const auto wide = widen(x);
    const auto inverse_rms = wide.square().mean(-1, /*keepdim=*/true).add_(epsilon).rsqrt_();
    return {{(wide * inverse_rms).mul_(weight).to(x.scalar_type())}, {x, inverse_rms}, backward};
  })[0];
}

at::Tensor norm_reference(const at::Tensor& x, const NormCall& norm) {
  return norm.centred ? layer_norm_reference(x, norm.weight, norm.bias, norm.epsilon)
                      : rms_norm_reference(x, norm.weight, norm.epsilon);
}

// Returns the stream, if `returns_stream`, and then the norm's output, if there is a norm.
// `positions` is the tensor that `mask` points into.
Tensors fused_norm(const at::Tensor& stream, const Biased& branch, const NormCall& norm,
                   bool returns_stream, const kernels::RowMask& mask = {},
                   const at::Tensor& positions = {}) {
  using kernels::data_of;
  using kernels::dense;
  const int64_t width = stream.size(-1);
  const int64_t rows = stream.numel() / width;
  for (const at::Tensor& vector : {branch.bias, norm.weight, norm.bias}) {
    require(!vector.defined() || vector.sizes() == at::IntArrayRef(width),
            "norm: a weight or bias does not fit an input of shape ", stream.sizes());
  }
  const auto backward = [=, bias = branch.bias,
                         kept_alive = positions](const dist::BackwardCall& in) {
    const bool drops = mask.positions != nullptr;
    const auto sum_grad = returns_stream ? in.grads[0].contiguous() : at::Tensor();
    const auto normed_grad = norm.weight.defined() ? in.grads.back().contiguous() : at::Tensor();
    if (!normed_grad.defined() && !drops && !in.needed[2]) {
      return Tensors{sum_grad, sum_grad, {}, {}, {}};
    }
    const auto stream_grad = normed_grad.defined() ? at::empty_like(normed_grad) : sum_grad;
    const auto branch_grad = drops ? at::empty_like(stream_grad) : stream_grad;
    const auto sums = kernels::launch(
        kernels::AddNormBackward{width, data_of(sum_grad), data_of(normed_grad),
                                 data_of(in.saved[0]), data_of(dense(norm.weight)),
                                 static_cast<float*>(data_of(in.saved[1])), mask, norm.centred,
                                 data_of(stream_grad), drops ? data_of(branch_grad) : nullptr,
                                 in.needed[2], in.needed[3], in.needed[4]},
        stream_grad, rows, width, std::count(in.needed.begin() + 2, in.needed.end(), true) * width);
    Tensors grads{stream_grad, branch_grad, bias, norm.weight, norm.bias};
    for (int64_t i = 2, taken = 0; i < 5; ++i) {
      grads[i] = in.needed[i] ? dist::contribute(grads[i], sums.narrow(0, taken++ * width, width))
                              : at::Tensor();
    }
    return grads;
  };
  return dist::differentiable(
      {stream, branch.value, branch.bias, norm.weight, norm.bias}, [&]() -> dist::Taped {
        const auto input = stream.contiguous();
        const auto sum = branch.value.defined() ? at::empty_like(input) : input;
        const auto normed = norm.weight.defined() ? at::empty_like(input) : at::Tensor();
        const auto statistics = normed.defined()
                                    ? at::empty({rows, 2}, input.options().dtype(at::kFloat))
                                    : at::Tensor();
        kernels::launch(kernels::AddNorm{width, data_of(input), data_of(dense(branch.value)),
                                         data_of(dense(branch.bias)), data_of(dense(norm.weight)),
                                         data_of(dense(norm.bias)), mask, norm.centred,
                                         static_cast<float>(norm.epsilon), data_of(sum),
                                         data_of(normed), static_cast<float*>(data_of(statistics))},
                        input, rows, width);
        if (!normed.defined()) {
          return {{sum}, Tensors(2), backward};
        }
        return {
            returns_stream ? Tensors{sum, normed} : Tensors{normed}, {sum, statistics}, backward};
      });
}

at::Tensor normalise(const at::Tensor& x, const NormCall& norm) {
  require(norm.weight.defined() && x.dim() > 0,
          "norm: needs a weight, and an input with a last dimension");
  return kernels::has_kernel(Kernel::norm, x, {norm.weight, norm.bias})
             ? fused_norm(x, {}, norm, /*returns_stream=*/false)[0]
             : norm_reference(x, norm);
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      double epsilon) {
  return normalise(x, {weight, bias, true, epsilon});
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  return normalise(x, {weight, {}, false, epsilon});
}

Residual add_and_norm(const at::Tensor& stream, const Branch& branch, const NormCall& norm,
                      const Microbatch& microbatch) {
  const Biased& output = branch.output;
  const auto positions = microbatch.layout.residual().positions.contiguous();
  require(stream.dim() == 3 && stream.size(1) == positions.size(0) &&
              (!output.value.defined() || output.value.sizes() == stream.sizes()),
          "add_and_norm: the stream and the branch must both be [batch, ", positions.size(0),
          ", width]; the stream is ", stream.sizes());
  require((output.value.defined() || (!output.bias.defined() && branch.dropout == 0)) &&
              (!norm.bias.defined() || (norm.centred && norm.weight.defined())),
          "add_and_norm: a bias or dropout needs a branch, and a norm's bias a LayerNorm");
  check_probability("add_and_norm", branch.dropout);
  if (!kernels::has_kernel(Kernel::norm, stream,
                           {output.value, output.bias, norm.weight, norm.bias}) ||
      positions.device() != stream.device()) {
    const auto sum = output.value.defined()
                         ? stream + dropout(output.sum(), branch.dropout, branch.site, microbatch)
                         : stream;
    return {sum, norm.weight.defined() ? norm_reference(sum, norm) : at::Tensor()};
  }
  kernels::RowMask mask;
  if (branch.dropout > 0) {
    mask = {kernels::mask_of(microbatch.random(branch.site), branch.dropout,
                             microbatch.first_sample.value_or(0)),
            positions.const_data_ptr<int64_t>(), positions.size(0)};
  }
  const Tensors results =
      fused_norm(stream, output, norm, /*returns_stream=*/true, mask, positions);
  return {results[0], norm.weight.defined() ? results[1] : at::Tensor()};
}

}  // namespace vitpar::ops
