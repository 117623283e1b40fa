#pragma once

// What our kernels are given: plain data, so that they compile without LibTorch's tensors. A `void`
// pointer is to the launch's type, and a matrix is dense unless it has strides. Null leaves a part
// out.

#include <cstdint>
#include <variant>

#include "adamw_job.h"
#include "vitpar/core/random.h"

namespace vitpar::ops::kernels {

enum class Type : uint8_t { fp32, bf16, fp16 };

// As `MaskRows`. A threshold of 0 keeps all.
struct Mask {
  Random random{0, ""};
  uint32_t threshold = 0;
  float scale = 1;  // of what is kept
  int64_t first_sample = 0;
};

// Of rows that are [samples, tokens].
struct RowMask {
  Mask mask;
  const int64_t* positions = nullptr;
  int64_t tokens = 1;
};

// sum = stream + dropout(branch + bias), and normed = norm(sum). Without a branch, `sum` is null.
struct AddNorm {
  int64_t width;
  const void *stream, *branch, *bias, *weight, *shift;
  RowMask dropout;
  bool centred;
  float epsilon;
  void *sum, *normed;
  float* statistics;  // [rows, 2]: the mean and the inverse deviation
};

// Its sums over rows are the gradients of the bias, the weight and the shift, as far as they are
// wanted, side by side. Each one left out lets wider rows keep theirs in a GPU's shared memory.
struct AddNormBackward {
  int64_t width;
  const void *sum_grad, *normed_grad, *sum, *weight;
  const float* statistics;
  RowMask dropout;
  bool centred;
  void *stream_grad, *branch_grad;  // null where it equals the one before
  bool sums_bias, sums_weight, sums_shift;
};

enum class Function : uint8_t { gelu, gelu_tanh, relu, swiglu };

// Of x + bias. For SwiGLU a row of those has the gates and then the others, and so twice the width.
struct Activate {
  Function function;
  int64_t width;
  const void *x, *bias;
  void* y;
};

// Adds up the bias's gradient.
struct ActivateBackward {
  Function function;
  int64_t width;
  const void *x, *bias, *y_grad;
  void* x_grad;  // may be `x` or `y_grad`
};

// A row is a token's heads.
struct Rotate {
  int64_t heads, head_dim, pairs;
  const void* x;
  int64_t row_stride;
  const float *cos, *sin;  // [angle_rows, pairs], which repeat
  int64_t angle_rows;
  float direction;
  void* y;
};

// Turns a row into exp(score - the largest), with zeros at its label and in the padding.
struct Exponentiate {
  int64_t classes, width;
  void* scores;
  const int64_t* labels;  // a column, or negative for none
  float* statistics;  // [rows, 5]: the largest, the sum of the exponentials, of the scores, and the
                      // label's of both
};

// Of [batch, heads, tokens, ...], in elements.
struct Strided {
  void* data;
  int64_t batch, head, token;
};

// Adds a block's attention to the total so far. A row is a token of a sample.
struct Merge {
  int64_t heads, tokens, head_dim;
  Strided total, total_logsumexp;  // both fp32
  Strided part, part_logsumexp;
};

using Job = std::variant<AddNorm, AddNormBackward, Activate, ActivateBackward, Rotate, Exponentiate,
                         Merge, AdamStep>;

// The rows are cut into parts that run side by side. Each part has its own sums over rows.
struct Launch {
  Type type = Type::fp32;
  int64_t rows = 0;
  int64_t parts = 1;
  int64_t width = 0;  // about the elements of a row
  int64_t sum_count = 0;
  float* sums = nullptr;  // [parts, sum_count]
};

namespace cuda {
// Returns CUDA's message, or null.
const char* run(const Job& job, const Launch& launch, void* stream);
// Whether there is code that the current GPU and its driver can run.
bool loads();
}  // namespace cuda

}  // namespace vitpar::ops::kernels
