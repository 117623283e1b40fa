#pragma once

#include <array>
#include <cstdint>

#include "vitpar/core/random.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::attention {

// One call of an attention kernel: some queries against some keys, with as many heads on each side.
struct Kernel {
  double scale = 1;
  bool causal = false;  // only where the queries and the keys are the same tokens
  bool recurs = false;  // whether other steps make calls of the same shape

  double dropout = 0;
  bool deterministic = false;  // as in `Microbatch`
  Random random{0, ""};
  // Where the call lies in the whole [samples, heads, tokens, tokens] of probabilities, whose
  // indices dropout goes by.
  int64_t tokens = 0;
  int64_t first_sample = 0;
  int64_t first_head = 0;
  int64_t first_query = 0;
  int64_t first_key = 0;
};

// What backward must know of the forward call. It is a few bytes.
struct KernelState {
  enum class Path : uint8_t { tiled, blocked, cpu_flash, cuda_flash, cuda_cudnn, cuda_efficient };

  Path path = Path::tiled;
  at::Tensor seed, offset;  // of a fused GPU kernel's dropout
};

struct KernelResult {
  at::Tensor output;     // [batch, heads, queries, head_dim], in the inputs' type or wider
  at::Tensor logsumexp;  // [batch, heads, queries], fp32 or better
  KernelState state;
};

// All are [batch, heads, tokens, head_dim], with a contiguous last dimension.
struct Qkv {
  at::Tensor q, k, v;
};

// Runs our flash attention on the CPU, or one of LibTorch's, or where neither takes the call
// `tiled_forward`. None keeps more than a tile of probabilities.
KernelResult kernel_forward(const Kernel& kernel, const Qkv& inputs);

// This call's share of the gradients, in the inputs' type or wider. The output and log-sum-exp in
// `result` are those of these queries over all their keys, of this call or not.
Qkv kernel_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                    const at::Tensor& grad);

// Adds the result over some more keys to `total`, which is fp32 or better, in place. A total over
// no keys is 0, with a log-sum-exp of minus infinity.
void merge(const KernelResult& total, const KernelResult& part);

// The reference: plain ATen operations on a few queries at a time, with layout-independent dropout.
KernelResult tiled_forward(const Kernel& kernel, const Qkv& inputs);
Qkv tiled_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                   const at::Tensor& grad);

}  // namespace vitpar::attention
