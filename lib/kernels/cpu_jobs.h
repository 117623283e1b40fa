#pragma once

// The arguments of the CPU-only kernels, and the entry points of all CPU kernels.

#include <c10/util/BFloat16.h>

#include "jobs.h"

namespace vitpar::ops::kernels {

template <typename T>
struct MatrixOf {
  T* data;
  int64_t row;  // strides
  int64_t column = 1;

  T* at(int64_t i, int64_t j = 0) const { return data + i * row + j * column; }
  MatrixOf from(int64_t i, int64_t j = 0) const { return {at(i, j), row, column}; }
  MatrixOf transposed() const { return {data, column, row}; }
};
using Matrix = MatrixOf<float>;

// out = start + left x right, summed in fp32. Each operand has dense rows or dense columns, and
// `columns` is a multiple of 16. `start` may be null, `out` itself, or one row with a stride of 0.
// A bf16 operand that is dense along the depth has an even depth, stride and offset.
template <typename In, typename Out>
struct MatmulOf {
  int64_t rows, columns, depth;
  MatrixOf<In> left, right;
  MatrixOf<Out> start, out;
};
using Matmul = std::variant<MatmulOf<float, float>, MatmulOf<c10::BFloat16, float>,
                            MatmulOf<c10::BFloat16, c10::BFloat16>>;

// out = beta start + alpha left x right, for each of `count` pairs. `start` may be null.
struct BatchedMatmul {
  MatmulOf<float, float> first;  // with a null `start`, and a dense `out`
  int64_t count;
  int64_t left_stride, right_stride;  // from one matrix to the next
  const float* start;                 // dense, as `out` is
  float beta, alpha;
  bool is_symmetric;  // the results are, so that half of each is a copy
};

// The arguments of an `attention::Kernel` call. Without `output_grad` the call is a forward.
struct Attention {
  Type type;
  int64_t batch, heads, queries, keys, head_dim;  // `heads` counts those of the keys
  int64_t sharing;                                // the query heads of each key head
  int64_t parts;  // into which each key head's queries are split, to run in parallel
  float scale;
  bool causal;
  int64_t band;  // 0 for none
  Mask mask;
  int64_t tokens, first_head, first_query, first_key;
  Strided q, k, v, output, logsumexp, output_grad;
  Strided q_grad, k_grad, v_grad;  // with several parts, the last two are fp32 [parts x batch, ...]
};

// out = x weightᵀ + bias, for a few rows. x: [rows, depth] and weight: [columns, depth] have dense
// rows, `out` is dense, and `bias` may be null.
struct Projection {
  Type type;
  int64_t rows, columns, depth;
  int64_t x_row, weight_row;  // strides
  const void *x, *weight, *bias;
  void* out;
};

// One step of an `attention::Cache`. Each new token belongs to another sequence. It stores its key
// and value at its position, and attends to the last `window` keys.
struct CachedAttention {
  Type type;
  int64_t tokens, heads, sharing, head_dim, window;  // `heads` and `sharing` as in `Attention`
  float scale;
  const int64_t *sequences, *positions;  // of each new token
  Strided q, k, v, output;               // [tokens, heads, head_dim]
  Strided keys, values;                  // dense [sequences, heads, capacity, head_dim]
};

// Whether the AVX-512 kernels multiply bf16 in pairs, and not widened to fp32. Pairs have been
// timed only on AMD's Zen 5.
inline bool are_pairs_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

// cpu.cpp is compiled once for each of these namespaces.
namespace avx2 {
void run(const Job& job, const Launch& launch);
void attend(const Attention& job);
void multiply(const Matmul& job);
void multiply_batch(const BatchedMatmul& job);
void project(const Projection& job);
void attend_cached(const CachedAttention& job);
}  // namespace avx2
namespace avx512 {
void run(const Job& job, const Launch& launch);
void attend(const Attention& job);
void multiply(const Matmul& job);
void multiply_batch(const BatchedMatmul& job);
void project(const Projection& job);
void attend_cached(const CachedAttention& job);
}  // namespace avx512

}  // namespace vitpar::ops::kernels
