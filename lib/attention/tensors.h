#pragma once

// Allocates and reshapes the tensors that several attention kernels need around their call.

#include <ATen/ATen.h>

#include <limits>
#include <optional>

#include "vitpar/attention/kernel.h"

namespace vitpar::attention {

// The log-sum-exp of a query with no keys. It is finite, so that merging two gives no NaN.
inline constexpr float kLogsumexpOfNothing = std::numeric_limits<float>::lowest();

// Allocates [batch, heads, tokens, head_dim] with the other sizes of `like`, in the token-major
// memory layout of linear layers.
inline at::Tensor empty_by_token(const at::Tensor& like, int64_t heads) {
  return at::empty({like.size(0), like.size(2), heads, like.size(3)}, like.options())
      .transpose(1, 2);
}

// If the inputs are one linear layer's outputs, their gradients lie side by side, where that
// layer's backward reads them with no copy.
inline Qkv empty_gradients(const Qkv& in) {
  const int64_t heads = in.q.size(1);
  const int64_t key_heads = in.k.size(1);
  if (in.q.is_alias_of(in.k) && in.q.size(2) == in.k.size(2)) {
    const auto parts = empty_by_token(in.q, heads + 2 * key_heads)
                           .split_with_sizes({heads, key_heads, key_heads}, 1);
    return {parts[0], parts[1], parts[2]};
  }
  return {empty_by_token(in.q, heads), empty_by_token(in.k, key_heads),
          empty_by_token(in.v, key_heads)};
}

// Returns the band as flash attention's `window_size_left`. That kernel lines the last query up
// with the last key, and counts the keys before that one.
inline std::optional<int64_t> flash_window(const Kernel& kernel, const Qkv& in) {
  return kernel.band ? std::optional(in.k.size(2) - 1 - kernel.band_start(in.q.size(2) - 1))
                     : std::nullopt;
}

// Repeats the keys and values, for a kernel that needs a key head for each query head.
inline Qkv with_repeated_keys(const Qkv& in) {
  const int64_t sharing = in.q.size(1) / in.k.size(1);
  if (sharing == 1) {
    return in;
  }
  return {in.q, in.k.repeat_interleave(sharing, 1), in.v.repeat_interleave(sharing, 1)};
}

// Sums the gradients of repeated keys and values back into `key_heads` heads.
inline Qkv with_summed_keys(const Qkv& grads, int64_t key_heads) {
  if (grads.k.size(1) == key_heads) {
    return grads;
  }
  const auto sum = [&](const at::Tensor& x) {
    return x.unflatten(1, {key_heads, -1})
        .sum(2, /*keepdim=*/false, accumulation_type(x.scalar_type()));
  };
  return {grads.q, sum(grads.k), sum(grads.v)};
}

}  // namespace vitpar::attention
