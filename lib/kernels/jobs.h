#pragma once

// Our kernels' arguments, as plain data that compiles without LibTorch. A `void*` points to the
// launch's type or is null to omit an operand. A matrix is dense unless it has strides.

#include <array>
#include <cstdint>
#include <variant>

#include "adamw_job.h"
#include "vitpar/core/random.h"

namespace vitpar::ops::kernels {

enum class Type : uint8_t { fp32, bf16, fp16 };

// A dropout mask, defined as in `ops::MaskRows`. A threshold of 0 keeps every element.
struct Mask {
  Random random{0, ""};
  uint32_t threshold = 0;
  float scale = 1;  // of what is kept
  int64_t first_sample = 0;
};

// The dropout mask of a matrix whose rows are [samples, tokens].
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

// The backward of `AddNorm`. Its sums over rows are the wanted gradients of the bias, the weight
// and the shift, side by side. Each one left out lets wider rows keep their sums in a GPU's shared
// memory.
struct AddNormBackward {
  int64_t width;
  const void *sum_grad, *normed_grad, *sum, *weight;
  const float* statistics;
  RowMask dropout;
  bool centred;
  void *stream_grad, *branch_grad;  // each is null where it equals the gradient before it
  bool sums_bias, sums_weight, sums_shift;
};

enum class Function : uint8_t { gelu, gelu_tanh, relu, squared_relu, swiglu };
inline constexpr int kFunctionCount = static_cast<int>(Function::swiglu) + 1;

// y = function(x + bias). For SwiGLU a row of x holds the gates and then the values that they
// multiply, and so is twice as wide.
struct Activate {
  Function function;
  int64_t width;
  const void *x, *bias;
  void* y;
};

// The backward of `Activate`. Its sums over rows are the bias's gradient.
struct ActivateBackward {
  Function function;
  int64_t width;
  const void *x, *bias, *y_grad;
  void* x_grad;  // may be `x` or `y_grad`
};

// Writes up to three matrices side by side. Its sums over rows are those of the result's columns.
struct Join {
  std::array<int64_t, 3> widths;
  std::array<const void*, 3> parts;
  void* joined;
};

// The rotary embedding. A row holds all the heads of one token.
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
  // [rows, 5]: the largest score, the sum of the exponentials, the sum of the scores, the label's
  // score and the label's exponential.
  float* statistics;
};

// A tensor [batch, heads, tokens, ...], with its strides in elements.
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

// Adds up each token's rows, times its gates if there are any. A row of the launch is a token.
struct Combine {
  int64_t width, top_k;
  const void* rows;
  const int64_t* places;  // [tokens, top_k]: which rows are the token's
  const float* gates;     // likewise, or null
  void* sum;
};

// The backward of `Combine` with gates.
struct CombineBackward {
  int64_t width, top_k;
  const void *rows, *sum_grad;
  const int64_t* places;
  const float* gates;
  void* rows_grad;
  float* gates_grad;
};

using Job = std::variant<AddNorm, AddNormBackward, Activate, ActivateBackward, Join, Rotate,
                         Exponentiate, Merge, AdamStep, Combine, CombineBackward>;

// The rows are split into parts that run in parallel. Each part has its own sums over rows.
struct Launch {
  Type type = Type::fp32;
  int64_t rows = 0;
  int64_t parts = 1;
  int64_t width = 0;  // the columns over which a row's threads are spread
  int64_t sum_count = 0;
  float* sums = nullptr;  // [parts, sum_count]
};

namespace cuda {
// Returns the most parts into which the launch should split its rows on the current GPU.
int64_t parts(const Job& job, const Launch& launch);
// Launches the job. Returns CUDA's error message, or null on success.
const char* run(const Job& job, const Launch& launch, void* stream);
// Whether there is code that the current GPU and its driver can run.
bool loads();
}  // namespace cuda

}  // namespace vitpar::ops::kernels
