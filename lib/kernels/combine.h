#pragma once

// The row kernels that bring the experts' results back to their tokens, for the CPU and the GPU.

#include "row.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// A token's rows are added in the order of its choices, so no layout changes the sum.
template <typename T>
VITPAR_KERNEL void run_rows(const Combine& job, Span tokens, float* /*sums*/) {
  const int64_t width = job.width, top_k = job.top_k;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const Row<T> sum(job.sum, token * width);
    for_columns(width, [&](int64_t i, int64_t n) {
      V total(0);
      for (int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
        const V gate(job.gates != nullptr ? job.gates[choice] : 1);
        total = fma(gate, Row<T>(job.rows, job.places[choice] * width).get(i, n), total);
      }
      sum.set(i, n, total);
    });
  }
}

template <typename T>
VITPAR_KERNEL void run_rows(const CombineBackward& job, Span tokens, float* /*sums*/) {
  const int64_t width = job.width;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const Row<T> sum_grad(job.sum_grad, token * width);
    for (int64_t choice = token * job.top_k; choice < (token + 1) * job.top_k; ++choice) {
      const int64_t offset = job.places[choice] * width;
      const Row<T> row(job.rows, offset), row_grad(job.rows_grad, offset);
      const V gate(job.gates[choice]);
      V along(0);
      for_columns(width, [&](int64_t i, int64_t n) {
        const V grad = sum_grad.get(i, n);
        along = fma(grad, row.get(i, n), along);
        row_grad.set(i, n, grad * gate);
      });
      const float gate_grad = row_sum(along);
      if (leads_row()) {
        job.gates_grad[choice] = gate_grad;
      }
    }
  }
}

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
