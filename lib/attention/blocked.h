#pragma once

// Runs our CPU flash attention (kernels/cpu_attention.h) on tensors.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <numeric>

#include "kernels/launch.h"
#include "tensors.h"
#include "vitpar/attention/kernel.h"
#include "vitpar/core/error.h"

namespace vitpar::attention {

inline ops::kernels::Attention blocked_job(const Kernel& kernel, const Qkv& in,
                                           const KernelResult& result) {
  using ops::kernels::strided;
  require(
      in.k.dim() == 4 && in.k.sizes() == in.v.sizes() && in.k.size(2) > 0 &&
          in.q.sizes() == result.output.sizes() && in.k.size(1) > 0 &&
          in.q.size(1) % in.k.size(1) == 0 &&
          in.q.sizes() == at::IntArrayRef{in.k.size(0), in.q.size(1),
                                          (kernel.causal ? in.k : in.q).size(2), in.k.size(3)} &&
          result.logsumexp.sizes() == in.q.sizes().slice(0, 3) &&
          (in.q.size(3) == 1 ||
           (in.q.stride(3) == 1 && in.k.stride(3) == 1 && in.v.stride(3) == 1)),
      "attention kernel: q ", in.q.sizes(), ", k ", in.k.sizes(), " and v ", in.v.sizes(),
      " do not fit each other or the result, or their last dimension is not contiguous");
  // Where whole heads would load the threads unevenly, each head's queries are split into parts.
  const int64_t heads = in.k.size(0) * in.k.size(1);
  const int64_t sharing = in.q.size(1) / in.k.size(1);
  const int64_t threads = at::get_num_threads();
  const int64_t even = heads >= 8 * threads ? 1 : threads / std::gcd(heads, threads);
  const int64_t parts = std::clamp<int64_t>(sharing * in.q.size(2) / 256, 1,
                                            std::min(even, ceil_div(8 * threads, heads)));
  return {ops::kernels::type_of(in.q),
          in.q.size(0),
          in.k.size(1),
          in.q.size(2),
          in.k.size(2),
          in.q.size(3),
          sharing,
          parts,
          static_cast<float>(kernel.scale),
          kernel.causal,
          kernel.band.value_or(0),
          ops::kernels::mask_of(kernel.random, kernel.dropout, kernel.first_sample),
          kernel.tokens,
          kernel.first_head,
          kernel.first_query,
          kernel.first_key,
          strided(in.q),
          strided(in.k),
          strided(in.v),
          strided(result.output),
          strided(result.logsumexp)};
}

inline KernelResult blocked_forward(const Kernel& kernel, const Qkv& in) {
  KernelResult result{empty_by_token(in.q, in.q.size(1)),
                      at::empty(in.q.sizes().slice(0, 3), at::kFloat),
                      {KernelState::Path::blocked}};
  ops::kernels::attend(blocked_job(kernel, in, result));
  return result;
}

inline Qkv blocked_backward(const Kernel& kernel, const Qkv& in, const KernelResult& result,
                            const at::Tensor& grad) {
  using ops::kernels::strided;
  const auto usable = [&](const at::Tensor& x) {
    return (x.stride(3) == 1 ? x : x.contiguous()).to(in.q.scalar_type());
  };
  const KernelResult forward{usable(result.output), result.logsumexp.to(at::kFloat)};
  const auto output_grad = usable(grad.expand_as(in.q));
  const Qkv grads = empty_gradients(in);
  auto job = blocked_job(kernel, in, forward);
  job.output_grad = strided(output_grad);
  job.q_grad = strided(grads.q);
  const auto parts =
      job.parts == 1
          ? at::Tensor()
          : at::empty({2, job.parts * job.batch, job.heads, job.keys, job.head_dim}, at::kFloat);
  job.k_grad = strided(parts.defined() ? parts[0] : grads.k);
  job.v_grad = strided(parts.defined() ? parts[1] : grads.v);
  ops::kernels::attend(job);
  if (parts.defined()) {
    const auto sums = parts.unflatten(1, {job.parts, job.batch}).sum(1);
    grads.k.copy_(sums[0]);
    grads.v.copy_(sums[1]);
  }
  return grads;
}

}  // namespace vitpar::attention
