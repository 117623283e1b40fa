#pragma once

// One interface to the attention kernels of a single device, and the merging of their results.

#include <cstdint>
#include <optional>
#include <vector>

#include "vitpar/core/random.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::attention {

// Queries, keys and values, each [batch, heads, tokens, head_dim] with a contiguous last dimension.
// k and v may have fewer heads than q; each key head then serves an equal number of consecutive
// query heads.
struct Qkv {
  at::Tensor q, k, v;
};

// A range of queries and the range of keys that they attend to, in a range of samples.
struct Window {
  Span samples;
  Span queries;
  Span keys;

  // These return the window's part of a tensor [batch, heads, tokens, ...].
  at::Tensor of_queries(const at::Tensor& x) const {
    return narrow(narrow(x, 0, samples), 2, queries);
  }
  at::Tensor of_keys(const at::Tensor& x) const { return narrow(narrow(x, 0, samples), 2, keys); }
  Qkv of(const Qkv& all) const { return {of_queries(all.q), of_keys(all.k), of_keys(all.v)}; }
};

// One call of an attention kernel: some queries against some keys.
struct Kernel {
  double scale = 1;
  bool causal = false;  // only where the queries and the keys are the same tokens
  // A sliding window: a query sees only the keys that stand fewer than this many tokens before it,
  // counted from `first_query` and `first_key`. Every query must see a key, and no window may have
  // more queries than keys.
  std::optional<int64_t> band;
  bool recurs = false;  // whether other training steps make calls of the same shape
  // Packed documents, or samples of different lengths. If there are windows, attention stays within
  // each. They are in the order of samples and tokens, and share no query and no key. A query
  // outside all windows gets zeros, and a log-sum-exp that has no weight in `merge`.
  std::vector<Window> windows;

  double dropout = 0;
  bool deterministic = false;  // as in `Microbatch`
  Random random{0, ""};
  // The sizes of the global [samples, heads, tokens, tokens] tensor of probabilities, whose indices
  // determine the dropout mask, and the call's offsets in it.
  int64_t heads = 0;  // 0 if the caller does not know
  int64_t tokens = 0;
  int64_t first_sample = 0;
  int64_t first_head = 0;
  int64_t first_query = 0;
  int64_t first_key = 0;

  // Returns the first of the call's keys that the band lets its query number `query` see. It is
  // negative if the band reaches back beyond the call.
  int64_t band_start(int64_t query) const {
    return first_query + query - first_key - band.value() + 1;
  }

  // Returns the call for one window's part of the inputs.
  Kernel within(const Window& window) const {
    return {.scale = scale,
            .causal = causal,
            .band = band,
            .recurs = recurs,
            .dropout = dropout,
            .deterministic = deterministic,
            .random = random,
            .heads = heads,
            .tokens = tokens,
            .first_sample = first_sample + window.samples.begin,
            .first_head = first_head,
            .first_query = first_query + window.queries.begin,
            .first_key = first_key + window.keys.begin};
  }
};

// What backward must know of the forward call. It is a few bytes.
struct KernelState {
  enum class Path : uint8_t { tiled, blocked, cpu_flash, cuda_flash, cuda_cudnn, cuda_efficient };

  Path path = Path::tiled;
  // The random state of a fused GPU kernel's dropout. If each window has its own call, each has an
  // entry.
  struct Draw {
    at::Tensor seed, offset;
  };
  std::vector<Draw> draws;
};

// What an attention kernel's forward returns.
struct KernelResult {
  at::Tensor output;     // [batch, heads, queries, head_dim], in the inputs' type or wider
  at::Tensor logsumexp;  // [batch, heads, queries], fp32 or better
  KernelState state;
};

// Runs our CPU flash attention or one of LibTorch's kernels, or `tiled_forward` if none of them
// supports the call. No path keeps more than a tile of probabilities.
KernelResult kernel_forward(const Kernel& kernel, const Qkv& inputs);

// Returns this call's share of the gradients, in the inputs' type or wider. The output and
// log-sum-exp in `result` must be those of these queries over all their keys, including the keys of
// other calls.
Qkv kernel_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                    const at::Tensor& grad);

// Merges `part`, the result over some more keys, into `total` in place. `total` is fp32 or better.
// A total over no keys is 0, with a log-sum-exp of minus infinity.
void merge(const KernelResult& total, const KernelResult& part);

// Runs all of `kernel.windows` in one call of LibTorch's variable-length flash attention, which
// exists for CUDA only. Without windows, the call's heads must divide `kernel.heads`. With
// windows and a band, the call must be causal.
KernelResult varlen_forward(const Kernel& kernel, const Qkv& inputs);
Qkv varlen_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                    const at::Tensor& grad);

// Runs the reference attention: plain ATen operations on a few queries at a time, with
// layout-independent dropout. It does not support windows.
KernelResult tiled_forward(const Kernel& kernel, const Qkv& inputs);
Qkv tiled_backward(const Kernel& kernel, const Qkv& inputs, const KernelResult& result,
                   const at::Tensor& grad);

}  // namespace vitpar::attention
