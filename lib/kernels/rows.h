#pragma once

// The fused row kernels, written once for the CPU and the GPU, in fp32 arithmetic. `run_rows<T>`
// processes some rows, each while it is in the cache, and adds to the job's sums over rows.

#include <array>
#include <cfloat>

#include "row.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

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
  } else if constexpr (kFunction == Function::squared_relu) {
    const V positive = larger(x, V(0));
    return {positive * positive, positive + positive};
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

template <typename T, typename R = Row<T>>
VITPAR_KERNEL void run_rows(const AddNorm& job, Span rows, float* /*sums*/) {
  const int64_t width = job.width;
  const float share = 1.0F / static_cast<float>(width);
  RowReader<R> streams(job.stream, rows, width), branches(job.branch, rows, width);
  const R bias = R::fetch(job.bias, 0, width), weight = R::fetch(job.weight, 0, width),
          shift = R::fetch(job.shift, 0, width);
  Factors factors(job.dropout.mask, width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const R stream = streams.next(), branch = branches.next();
    R sum = stream;
    if (branch) {
      sum = {job.sum, row * width};
      draw_row(factors, job.dropout, row, width);
      R::for_vectors(width, [&](int64_t i, int64_t n) {
        sum.set(i, n, stream.plus(factors.apply(bias.plus(branch.get(i, n), i, n), i), i, n));
      });
    }
    R normed(job.normed, row * width);
    if (!normed) {
      continue;
    }
    // The norm reads the rounded sum, so that recomputing the norm alone gives the same bits.
    V total(0);
    if (job.centred) {
      R::for_vectors(width, [&](int64_t i, int64_t n) { total = total + sum.get(i, n); });
    }
    const float mean = job.centred ? row_sum(total) * share : 0;
    V squares(0);
    R::for_vectors(width, [&](int64_t i, int64_t n) {
      const V centred = first_lanes(sum.get(i, n) - V(mean), n);
      squares = fma(centred, centred, squares);
    });
    const float inverse = 1 / sqrtf(row_sum(squares) * share + job.epsilon);
    R::for_vectors(width, [&](int64_t i, int64_t n) {
      normed.set(i, n, shift.plus((sum.get(i, n) - V(mean)) * V(inverse) * weight.get(i, n), i, n));
    });
    if (leads_row()) {
      job.statistics[2 * row] = mean;
      job.statistics[2 * row + 1] = inverse;
    }
  }
}

template <typename T, typename R = Row<T>>
VITPAR_KERNEL void run_rows(const AddNormBackward& job, Span rows, float* sums) {
  const int64_t width = job.width;
  const float share = 1.0F / static_cast<float>(width);
  RowReader<R> inputs(job.sum, rows, width), sum_grads(job.sum_grad, rows, width),
      normed_grads(job.normed_grad, rows, width);
  const R weight = R::fetch(job.weight, 0, width);
  const int64_t after_bias = job.sums_bias ? width : 0;
  const int64_t after_weight = after_bias + (job.sums_weight ? width : 0);
  auto bias_sum = R::sums(job.sums_bias ? sums : nullptr, 0, width);
  auto weight_sum = R::sums(job.sums_weight ? sums : nullptr, after_bias, width);
  auto shift_sum = R::sums(job.sums_shift ? sums : nullptr, after_weight, width);
  Factors factors(job.dropout.mask, width);
  // Like the rows, a row's statistics are fetched while the row before it is in use.
  const auto statistics_of = [&](int64_t row) -> std::array<float, 2> {
    if (job.normed_grad == nullptr || row >= rows.end) {
      return {};
    }
    return {job.statistics[2 * row], job.statistics[2 * row + 1]};
  };
  auto ahead = statistics_of(rows.begin);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const R sum = inputs.next(), sum_grad = sum_grads.next(), normed_grad = normed_grads.next();
    R stream_grad(job.stream_grad, row * width), branch_grad(job.branch_grad, row * width);
    draw_row(factors, job.dropout, row, width);
    const auto to_branch = [&](const V& grad, int64_t i, int64_t n) {
      const V kept = factors.apply(grad, i);
      bias_sum.add_if_there(i, n, kept);
      if (branch_grad) {
        branch_grad.set(i, n, kept);
      }
    };
    if (!normed_grad) {
      R::for_vectors(width, [&](int64_t i, int64_t n) { to_branch(sum_grad.get(i, n), i, n); });
      continue;
    }
    const V mean(ahead[0]), inverse(ahead[1]);
    ahead = statistics_of(row + 1);
    V total(0), along(0);
    R::for_vectors(width, [&](int64_t i, int64_t n) {
      const V grad = normed_grad.get(i, n);
      const V by_unit = grad * (sum.get(i, n) - mean) * inverse;
      weight_sum.add_if_there(i, n, by_unit);
      shift_sum.add_if_there(i, n, grad);
      total = fma(grad, weight.get(i, n), total);
      along = fma(by_unit, weight.get(i, n), along);
    });
    const auto [row_total, row_along] = row_sums(total, along);
    const V offset(job.centred ? row_total * share : 0);
    const V slope = V(row_along * share) * inverse;
    R::for_vectors(width, [&](int64_t i, int64_t n) {
      const V own =
          normed_grad.get(i, n) * weight.get(i, n) - fma(sum.get(i, n) - mean, slope, offset);
      const V grad = sum_grad.plus(own * inverse, i, n);
      stream_grad.set(i, n, grad);
      to_branch(grad, i, n);
    });
  }
}

// An activation's input, plus its bias. Each of SwiGLU's two halves is one such input.
template <typename R>
struct BiasedRows {
  VITPAR_KERNEL BiasedRows(const void* x, const void* biases, Span rows, int64_t width,
                           int64_t stride, int64_t first)
      : reader(x, rows, width, stride, first), bias(R::fetch(biases, first, width)) {}

  VITPAR_KERNEL void advance() { row = reader.next(); }
  VITPAR_KERNEL V get(int64_t column, int64_t count) const {
    return bias.plus(row.get(column, count), column, count);
  }

  RowReader<R> reader;
  R bias, row{nullptr};
};

template <typename R, Function kFunction>
VITPAR_KERNEL void activate_rows(const Activate& job, Span rows, float* /*sums*/) {
  constexpr bool kGated = kFunction == Function::swiglu;
  const int64_t width = job.width, stride = kGated ? 2 * width : width;
  BiasedRows<R> x(job.x, job.bias, rows, width, stride, 0),
      other(job.x, job.bias, rows, kGated ? width : 0, stride, width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    x.advance();
    other.advance();
    R y(job.y, row * width);
    R::for_vectors(width, [&](int64_t i, int64_t n) {
      const V value = activation<kFunction>(x.get(i, n)).value;
      y.set(i, n, kGated ? value * other.get(i, n) : value);
    });
  }
}

template <typename R, Function kFunction>
VITPAR_KERNEL void activate_rows(const ActivateBackward& job, Span rows, float* sums) {
  constexpr bool kGated = kFunction == Function::swiglu;
  const int64_t width = job.width, stride = kGated ? 2 * width : width;
  BiasedRows<R> x(job.x, job.bias, rows, width, stride, 0),
      other(job.x, job.bias, rows, kGated ? width : 0, stride, width);
  RowReader<R> y_grads(job.y_grad, rows, width);
  auto bias_sum = R::sums(sums, 0, width);
  auto other_bias_sum = R::sums(kGated ? sums : nullptr, width, width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    x.advance();
    other.advance();
    const R y_grad = y_grads.next();
    R x_grad(job.x_grad, row * stride);
    R::for_vectors(width, [&](int64_t i, int64_t n) {
      const Slope at = activation<kFunction>(x.get(i, n));
      V grad = y_grad.get(i, n);
      if constexpr (kGated) {
        const V other_grad = grad * at.value;
        grad = grad * other.get(i, n);
        x_grad.set(width + i, n, other_grad);
        other_bias_sum.add_if_there(i, n, other_grad);
      }
      x_grad.set(i, n, grad * at.derivative);
      bias_sum.add_if_there(i, n, grad * at.derivative);
    });
  }
}

// An activation's forward or its backward.
template <typename Work>
concept Activation = requires(Work job) { job.function; };

template <typename T, typename R = Row<T>, Activation Work>
VITPAR_KERNEL void run_rows(const Work& job, Span rows, float* sums) {
  switch (job.function) {
    case Function::gelu:
      return activate_rows<R, Function::gelu>(job, rows, sums);
    case Function::gelu_tanh:
      return activate_rows<R, Function::gelu_tanh>(job, rows, sums);
    case Function::relu:
      return activate_rows<R, Function::relu>(job, rows, sums);
    case Function::squared_relu:
      return activate_rows<R, Function::squared_relu>(job, rows, sums);
    case Function::swiglu:
      return activate_rows<R, Function::swiglu>(job, rows, sums);
  }
}

// One of the matrices that `Join` reads.
template <typename R>
class JoinedPart {
 public:
  VITPAR_KERNEL JoinedPart(const Join& job, size_t index, int64_t first, Span rows, float* sums)
      : reader_(job.parts[index], rows, job.widths[index]),
        sums_(R::sums(sums, first, job.widths[index])),
        first_(first),
        width_(job.widths[index]) {}

  VITPAR_KERNEL void copy_next_row(R joined) {
    const R row = reader_.next();
    R::for_vectors(width_, [&](int64_t i, int64_t n) {
      joined.set(first_ + i, n, row.get(i, n));
      sums_.add_if_there(i, n, row.get(i, n));
    });
  }

 private:
  RowReader<R> reader_;
  decltype(R::sums(nullptr, 0, 0)) sums_;
  int64_t first_, width_;
};

template <typename T, typename R = Row<T>>
VITPAR_KERNEL void run_rows(const Join& job, Span rows, float* sums) {
  const int64_t first_two = job.widths[0] + job.widths[1];
  JoinedPart<R> first(job, 0, 0, rows, sums), second(job, 1, job.widths[0], rows, sums),
      third(job, 2, first_two, rows, sums);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const R joined(job.joined, row * (first_two + job.widths[2]));
    first.copy_next_row(joined);
    second.copy_next_row(joined);
    third.copy_next_row(joined);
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
    const float at_label = label < 0 ? 0 : static_cast<float>(scores.data[label]);
    V most(-FLT_MAX), plain(0), total(0);
    for_values(scores.data, job.classes, [&](int64_t /*i*/, int64_t n, const V& score) {
      most = larger(most, first_lanes(score, n, -FLT_MAX));
      plain = plain + score;
    });
    const float largest = row_largest(most);
    for_values(scores.data, job.classes, [&](int64_t i, int64_t n, const V& score) {
      const V exponential = first_lanes(exp_of(score - V(largest)), n);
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
        scores.data[label] = T(0.0F);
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
