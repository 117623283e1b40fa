#pragma once

// The fused row kernels, written once for the CPU and the GPU, in fp32 arithmetic. `run_rows<T>`
// processes some rows, each while it is in the cache, and adds to the job's sums over rows.

#ifdef CPU_CAPABILITY
#include "cpu_lanes.h"
#else
#include "cuda_lanes.cuh"
#endif

#include <cfloat>

#include "vitpar/core/span.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// A row of a matrix that may be absent.
template <typename T>
struct Row {
  VITPAR_KERNEL Row(const void* matrix, int64_t offset = 0)
      : data(matrix == nullptr ? nullptr : static_cast<T*>(const_cast<void*>(matrix)) + offset) {}

  VITPAR_KERNEL explicit operator bool() const { return data != nullptr; }
  VITPAR_KERNEL V get(int64_t column, int64_t count) const { return load(data + column, count); }
  VITPAR_KERNEL void set(int64_t column, int64_t count, const V& value) const {
    store(data + column, value, count);
  }
  VITPAR_KERNEL void add(int64_t column, int64_t count, const V& value) const {
    set(column, count, get(column, count) + value);
  }
  VITPAR_KERNEL void add_if_there(int64_t column, int64_t count, const V& value) const {
    if (data != nullptr) {
      add(column, count, value);
    }
  }
  // Returns `value` plus this row's elements, or `value` alone if the row is absent.
  VITPAR_KERNEL V plus(const V& value, int64_t column, int64_t count) const {
    return data != nullptr ? value + get(column, count) : value;
  }

  T* data;
};

template <typename T>
VITPAR_KERNEL Row<T> row_at(const Strided& x, int64_t sample, int64_t head, int64_t token) {
  return {x.data, sample * x.batch + head * x.head + token * x.token};
}

VITPAR_KERNEL void draw_row(Factors& factors, const RowMask& dropout, int64_t row, int64_t width) {
  if (dropout.positions != nullptr) {
    factors.draw(row / dropout.tokens, dropout.positions[row % dropout.tokens] * width, width);
  }
}

VITPAR_KERNEL V sigmoid(const V& x) { return V(1) / (V(1) + exp_of(V(0) - x)); }

struct Slope {
  V value, derivative;
};

template <Function kFunction>
VITPAR_KERNEL Slope activation(const V& x) {
  if constexpr (kFunction == Function::relu) {
    return {larger(x, V(0)), if_positive(x, V(1), V(0))};
  } else if constexpr (kFunction == Function::gelu) {
    // The normal tail by Abramowitz and Stegun's 7.1.26, to 1e-7. It shares the density's exp.
    const V bell = exp_of(x * x * V(-0.5F));
    const V t = V(1) / fma(abs_of(x), V(0.23164189F), V(1));
    const V high = fma(fma(t, V(0.5307027145F), V(-0.7265760135F)), t, V(0.7107068705F));
    const V tail = fma(fma(high, t, V(-0.142248368F)), t, V(0.127414796F)) * t * bell;
    const V below = if_positive(x, V(1) - tail, tail);
    return {x * below, fma(x * V(0.39894228F), bell, below)};
  } else if constexpr (kFunction == Function::gelu_tanh) {
    // (1 + tanh u) / 2 is the sigmoid of 2u.
    const V square = x * x;
    const V gate = sigmoid(x * fma(square, V(0.07135481627F), V(1.5957691216F)));
    const V value = x * gate;
    return {value,
            fma(value * (V(1) - gate), fma(square, V(0.21406444881F), V(1.5957691216F)), gate)};
  } else {
    const V gate = sigmoid(x);
    const V value = x * gate;
    return {value, fma(value, V(1) - gate, gate)};
  }
}

template <typename T>
VITPAR_KERNEL void run_rows(const AddNorm& job, Span rows, float* /*sums*/) {
  const int64_t width = job.width;
  const float share = 1.0F / static_cast<float>(width);
  const Row<T> bias(job.bias), weight(job.weight), shift(job.shift);
  Factors factors(job.dropout.mask, width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row<T> stream(job.stream, row * width), branch(job.branch, row * width);
    const Row<T> sum(branch ? job.sum : job.stream, row * width), normed(job.normed, row * width);
    if (branch) {
      draw_row(factors, job.dropout, row, width);
      for_columns(width, [&](int64_t i, int64_t n) {
        sum.set(i, n, stream.plus(factors.apply(bias.plus(branch.get(i, n), i, n), i), i, n));
      });
    }
    if (!normed) {
      continue;
    }
    // The norm reads the rounded sum, so that recomputing the norm alone gives the same bits.
    V total(0);
    if (job.centred) {
      for_columns(width, [&](int64_t i, int64_t n) { total = total + sum.get(i, n); });
    }
    const float mean = job.centred ? row_sum(total) * share : 0;
    V squares(0);
    for_columns(width, [&](int64_t i, int64_t n) {
      const V centred = first_lanes(sum.get(i, n) - V(mean), n);
      squares = fma(centred, centred, squares);
    });
    const float inverse = 1 / sqrtf(row_sum(squares) * share + job.epsilon);
    for_columns(width, [&](int64_t i, int64_t n) {
      normed.set(i, n, shift.plus((sum.get(i, n) - V(mean)) * V(inverse) * weight.get(i, n), i, n));
    });
    if (leads_row()) {
      job.statistics[2 * row] = mean;
      job.statistics[2 * row + 1] = inverse;
    }
  }
}

template <typename T>
VITPAR_KERNEL void run_rows(const AddNormBackward& job, Span rows, float* sums) {
  const int64_t width = job.width;
  const float share = 1.0F / static_cast<float>(width);
  const Row<T> weight(job.weight);
  const int64_t after_bias = job.sums_bias ? width : 0;
  const Row<float> bias_sum(job.sums_bias ? sums : nullptr),
      weight_sum(job.sums_weight ? sums : nullptr, after_bias),
      shift_sum(job.sums_shift ? sums : nullptr, after_bias + (job.sums_weight ? width : 0));
  Factors factors(job.dropout.mask, width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row<T> sum(job.sum, row * width), sum_grad(job.sum_grad, row * width),
        normed_grad(job.normed_grad, row * width);
    const Row<T> stream_grad(job.stream_grad, row * width),
        branch_grad(job.branch_grad, row * width);
    draw_row(factors, job.dropout, row, width);
    const auto to_branch = [&](const V& grad, int64_t i, int64_t n) {
      const V kept = factors.apply(grad, i);
      bias_sum.add_if_there(i, n, kept);
      if (branch_grad) {
        branch_grad.set(i, n, kept);
      }
    };
    if (!normed_grad) {
      for_columns(width, [&](int64_t i, int64_t n) { to_branch(sum_grad.get(i, n), i, n); });
      continue;
    }
    const V mean(job.statistics[2 * row]), inverse(job.statistics[2 * row + 1]);
    V total(0), along(0);
    for_columns(width, [&](int64_t i, int64_t n) {
      const V grad = normed_grad.get(i, n);
      const V by_unit = grad * (sum.get(i, n) - mean) * inverse;
      weight_sum.add_if_there(i, n, by_unit);
      shift_sum.add_if_there(i, n, grad);
      total = fma(grad, weight.get(i, n), total);
      along = fma(by_unit, weight.get(i, n), along);
    });
    const V offset(job.centred ? row_sum(total) * share : 0);
    const V slope = V(row_sum(along) * share) * inverse;
    for_columns(width, [&](int64_t i, int64_t n) {
      const V own =
          normed_grad.get(i, n) * weight.get(i, n) - fma(sum.get(i, n) - mean, slope, offset);
      const V grad = sum_grad.plus(own * inverse, i, n);
      stream_grad.set(i, n, grad);
      to_branch(grad, i, n);
    });
  }
}

template <typename T, Function kFunction>
VITPAR_KERNEL void activate_row(const Activate& job, int64_t row, float* /*sums*/) {
  constexpr bool kGated = kFunction == Function::swiglu;
  const int64_t width = job.width;
  const Row<T> x(job.x, row * width * (kGated ? 2 : 1)), bias(job.bias), y(job.y, row * width);
  for_columns(width, [&](int64_t i, int64_t n) {
    const V value = activation<kFunction>(bias.plus(x.get(i, n), i, n)).value;
    y.set(i, n, kGated ? value * bias.plus(x.get(width + i, n), width + i, n) : value);
  });
}

template <typename T, Function kFunction>
VITPAR_KERNEL void activate_row(const ActivateBackward& job, int64_t row, float* sums) {
  constexpr bool kGated = kFunction == Function::swiglu;
  const int64_t width = job.width;
  const int64_t first = row * width * (kGated ? 2 : 1);
  const Row<T> x(job.x, first), bias(job.bias), y_grad(job.y_grad, row * width),
      x_grad(job.x_grad, first);
  const Row<float> bias_sum(sums);
  const auto put = [&](int64_t i, int64_t n, const V& grad) {
    x_grad.set(i, n, grad);
    bias_sum.add_if_there(i, n, grad);
  };
  for_columns(width, [&](int64_t i, int64_t n) {
    const Slope at = activation<kFunction>(bias.plus(x.get(i, n), i, n));
    V grad = y_grad.get(i, n);
    if constexpr (kGated) {
      const V other = bias.plus(x.get(width + i, n), width + i, n);
      put(width + i, n, grad * at.value);
      grad = grad * other;
    }
    put(i, n, grad * at.derivative);
  });
}

template <typename T, typename Activation>
  requires requires(Activation job) { job.function; }
VITPAR_KERNEL void run_rows(const Activation& job, Span rows, float* sums) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    switch (job.function) {
      case Function::gelu:
        activate_row<T, Function::gelu>(job, row, sums);
        break;
      case Function::gelu_tanh:
        activate_row<T, Function::gelu_tanh>(job, row, sums);
        break;
      case Function::relu:
        activate_row<T, Function::relu>(job, row, sums);
        break;
      case Function::swiglu:
        activate_row<T, Function::swiglu>(job, row, sums);
    }
  }
}

template <typename T>
VITPAR_KERNEL void run_rows(const Rotate& job, Span rows, float* /*sums*/) {
  const int64_t pairs = job.pairs;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row<T> x(job.x, row * job.row_stride), y(job.y, row * job.heads * job.head_dim);
    const Row<float> cosines(job.cos, row % job.angle_rows * pairs),
        sines(job.sin, row % job.angle_rows * pairs);
    for_cells(job.heads, pairs, [&](int64_t head, int64_t i, int64_t n) {
      const int64_t at = head * job.head_dim + i;
      const V first = x.get(at, n), second = x.get(at + pairs, n);
      const V cos = cosines.get(i, n), sin = sines.get(i, n) * V(job.direction);
      y.set(at, n, first * cos - second * sin);
      y.set(at + pairs, n, fma(second, cos, first * sin));
    });
    for_cells(job.heads, job.head_dim - 2 * pairs, [&](int64_t head, int64_t i, int64_t n) {
      const int64_t at = head * job.head_dim + 2 * pairs + i;
      y.set(at, n, x.get(at, n));
    });
  }
}

template <typename T>
VITPAR_KERNEL void run_rows(const Exponentiate& job, Span rows, float* /*sums*/) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row<T> scores(job.scores, row * job.width);
    const int64_t label = job.labels[row];
    const float at_label = label < 0 ? 0 : first_lane(scores.get(label, 1));
    V most(-FLT_MAX), plain(0), total(0);
    for_columns(job.classes, [&](int64_t i, int64_t n) {
      const V score = scores.get(i, n);
      most = larger(most, first_lanes(score, n, -FLT_MAX));
      plain = plain + score;
    });
    const float largest = row_largest(most);
    for_columns(job.classes, [&](int64_t i, int64_t n) {
      const V exponential = first_lanes(exp_of(scores.get(i, n) - V(largest)), n);
      scores.set(i, n, exponential);
      total = total + exponential;
    });
    for_columns(job.width - job.classes,
                [&](int64_t i, int64_t n) { scores.set(job.classes + i, n, V(0)); });
    const float exponentials = row_sum(total), sum = row_sum(plain);
    if (leads_row()) {
      float* out = job.statistics + 5 * row;
      out[0] = largest;
      out[1] = exponentials;
      out[2] = sum;
      out[3] = at_label;
      out[4] = label < 0 ? 0 : first_lane(exp_of(V(at_label - largest)));
      if (label >= 0) {
        scores.set(label, 1, V(0));
      }
    }
  }
}

// Each result is weighted by its share of the softmax's denominator.
template <typename T>
VITPAR_KERNEL void run_rows(const Merge& job, Span rows, float* /*sums*/) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t sample = row / job.tokens, token = row % job.tokens;
    const auto logsumexp = [&](const Strided& of, int64_t head) -> float& {
      return *row_at<float>(of, sample, head, token).data;
    };
    for_cells(job.heads, job.head_dim, [&](int64_t head, int64_t i, int64_t n) {
      const V share =
          sigmoid(V(logsumexp(job.part_logsumexp, head) - logsumexp(job.total_logsumexp, head)));
      const auto total = row_at<float>(job.total, sample, head, token);
      total.add(i, n,
                share * (row_at<T>(job.part, sample, head, token).get(i, n) - total.get(i, n)));
    });
    wait_for_row();
    for_cells(job.heads, 1, [&](int64_t head, int64_t /*i*/, int64_t /*n*/) {
      float& total = logsumexp(job.total_logsumexp, head);
      const float part = logsumexp(job.part_logsumexp, head);
      total = fmaxf(total, part) + log1pf(expf(-fabsf(total - part)));
    });
  }
}

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
