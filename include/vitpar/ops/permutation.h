#pragma once

// Sorts tokens by the experts that they have chosen, and brings the results back.

#include <cstdint>

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Gives each choice of each token a row. The rows of expert 0 come first, in the order of their
// tokens. Both directions are differentiable, read and write each row once, and need no atomic
// addition, so their results do not vary from run to run.
class Permutation {
 public:
  // choices: int64 [tokens, top_k], each from 0 to `experts` - 1.
  Permutation(const at::Tensor& choices, int64_t experts);

  // Returns each expert's number of rows, as int64 [experts] on the device of the choices.
  const at::Tensor& sizes() const { return sizes_; }

  // x: [tokens, width]. Returns [tokens x top_k, width]: each row is a copy of its token.
  at::Tensor spread(const at::Tensor& x) const;

  // rows: as `spread` returns them. Returns [tokens, width]: the sum of each token's rows, taken in
  // fp32 or better. They are weighted by `gates`, [tokens, top_k] in that type, if those are given.
  at::Tensor combine(const at::Tensor& rows, const at::Tensor& gates = {}) const;

 private:
  at::Tensor places_;  // int64 [tokens, top_k]: the row of each choice
  at::Tensor tokens_;  // int64 [rows]: the token of each row
  at::Tensor sizes_;
};

}  // namespace vitpar::ops
