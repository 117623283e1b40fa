// The entry points of the CPU kernels, which divide each job among threads. Like ATen's own
// kernels, this file is compiled once for each instruction set.

#include <ATen/Parallel.h>

#include <numeric>
#include <stdexcept>

#include "adamw.h"
#include "combine.h"
#include "cpu_attention.h"
#include "cpu_decoding.h"
#include "cpu_tiled_matmul.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {
namespace {

template <typename Run>
void with_type(Type type, const Run& run) {
  if (type == Type::fp32) {
    run(float{});
  } else if (type == Type::bf16) {
    run(c10::BFloat16{});
  } else {
    run(c10::Half{});
  }
}

// Inlining everything makes the `count` of each whole vector a constant.
template <typename T, typename Work>
__attribute__((flatten, noinline)) void run_part(Work job, Span rows, float* sums) {
  run_rows<T>(job, rows, sums);
}

template <typename Head>
__attribute__((flatten, noinline)) void run_head(Head& attention, const Attention& job,
                                                 int64_t task) {
  attention.run(task / job.parts / job.heads, task / job.parts % job.heads, task % job.parts);
}

template <typename T, bool kInPairs = kHasPairs && std::is_same_v<T, c10::BFloat16>>
void run_heads(const Attention& job, Span tasks) {
  if constexpr (kInPairs) {
    // With pairs a row's largest score is found before scaling, so the scale must be positive.
    if (!are_pairs_faster() || !(job.scale > 0)) {
      return run_heads<T, false>(job, tasks);
    }
  }
  HeadAttention<T, kInPairs> attention(job);
  for (int64_t task = tasks.begin; task < tasks.end; ++task) {
    run_head(attention, job, task);
  }
}

template <typename T>
__attribute__((flatten, noinline)) void run_cached_head(CachedHead<T>& attention, int64_t token,
                                                        int64_t head) {
  attention.run(token, head);
}

// Like `split`, but each part starts at a multiple of `unit`.
Span part_in_units(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  const Span units = split(ceil_div(size, unit), parts, index);
  return intersect({units.begin * unit, units.end * unit}, {0, size});
}

// Splits the inner dimension among threads, for a small weight's gradient. Each thread sums over
// the tokens that its core has just worked on, and only the results cross between cores.
template <typename In>
void multiply_by_depth(const MatmulOf<In, float>& job, int64_t threads) {
  const int64_t size = job.rows * job.columns;
  const auto others = aligned_floats((threads - 1) * size);
  at::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Span terms = part_in_units(job.depth, TiledMatmul<In, float>::kTerms, threads, i);
      const MatmulOf<In, float> part{
          job.rows,
          job.columns,
          terms.size(),
          job.left.from(0, terms.begin),
          job.right.from(terms.begin),
          i == 0 ? job.start : Matrix{},
          i == 0 ? job.out : Matrix{others.get() + (i - 1) * size, job.columns}};
      TiledMatmul(part).run({0, job.rows}, {0, job.columns});
    }
  });
  at::parallel_for(0, job.rows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 1; i < threads; ++i) {
        const Row<float> sum(job.out.at(row)),
            term(others.get(), (i - 1) * size + row * job.columns);
        for_columns(job.columns, [&](int64_t j, int64_t n) { sum.add(j, n, term.get(j, n)); });
      }
    }
  });
}

template <typename In, typename Out>
void multiply_on_threads(const MatmulOf<In, Out>& job) {
  const int64_t threads =
      std::clamp<int64_t>(job.rows * job.columns * job.depth >> 18, 1, at::get_num_threads());
  if constexpr (std::is_same_v<Out, float>) {
    if (threads > 1 && job.left.column != 1 &&
        job.depth * (job.rows + job.columns) > 2 * threads * job.rows * job.columns) {
      multiply_by_depth(job, threads);
      return;
    }
  }
  // Choose the grid of threads whose rectangles read the least of the two operands.
  const auto cost = [&](int64_t across) {
    return job.rows / (threads / across) + job.columns / across;
  };
  int64_t across = 1;
  for (int64_t count = 2; count <= threads; ++count) {
    across = threads % count == 0 && cost(count) < cost(across) ? count : across;
  }
  at::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    TiledMatmul product(job);
    for (int64_t i = begin; i < end; ++i) {
      const Span rows = part_in_units(job.rows, kBlockRows, threads / across, i / across);
      const Span columns = part_in_units(job.columns, 16, across, i % across);
      if (!rows.empty() && !columns.empty()) {
        product.run(rows, columns);
      }
    }
  });
}

// Computes some rows of one product. Of a symmetric one, it computes their squares from the
// diagonal on, and mirrors those into the same columns.
void multiply_in_batch(const BatchedMatmul& job, int64_t index, Span rows) {
  auto own = job.first;
  const int64_t offset = index * own.rows * own.columns;
  own.left.data += index * job.left_stride;
  own.right.data += index * job.right_stride;
  own.out.data += offset;
  const auto first_column = [&](int64_t row) { return job.is_symmetric ? row / 16 * 16 : 0; };
  TiledMatmul(own, job.is_symmetric).run(rows, {first_column(rows.begin), own.columns});

  const V alpha(job.alpha), beta(job.beta);
  for (int64_t i = rows.begin; i < rows.end && (job.start != nullptr || job.alpha != 1); ++i) {
    float* const out = own.out.at(i);
    const float* const start =
        job.start != nullptr ? job.start + offset + i * own.columns : nullptr;
    for (int64_t j = first_column(i), end = own.columns; j < end; j += kLanes) {
      const V product = alpha * load(out + j);
      store(out + j, start != nullptr ? fma(beta, load(start + j), product) : product);
    }
  }
  for (int64_t i = rows.begin; i < rows.end && job.is_symmetric; i += 16) {
    for (int64_t j = i + 16; j < own.columns; j += 16) {
      transpose(16, 16, own.out.from(i, j), own.out.from(j, i));
    }
  }
}

}  // namespace

void run(const Job& job, const Launch& launch) {
  at::parallel_for(0, launch.parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      float* sums = launch.sum_count > 0 ? launch.sums + part * launch.sum_count : nullptr;
      std::fill_n(sums, launch.sum_count, 0.0F);
      with_type(launch.type, [&]<typename T>(T) {
        std::visit(
            [&](const auto& work) {
              run_part<T>(work, split(launch.rows, launch.parts, part), sums);
            },
            job);
      });
    }
  });
}

void attend(const Attention& job) {
  at::parallel_for(0, job.batch * job.heads * job.parts, 1, [&](int64_t begin, int64_t end) {
    with_type(job.type, [&]<typename T>(T) { run_heads<T>(job, {begin, end}); });
  });
}

void multiply(const Matmul& job) {
  std::visit(
      []<typename In, typename Out>(const MatmulOf<In, Out>& typed) {
        if constexpr (kHasPairs || std::is_same_v<In, float>) {
          multiply_on_threads(typed);
        } else {
          throw std::logic_error("our bf16 matmul needs AVX-512");
        }
      },
      job);
}

void multiply_batch(const BatchedMatmul& job) {
  constexpr int64_t kUnit = std::lcm(kBlockRows, 16);
  const int64_t units = ceil_div(job.first.rows, kUnit), threads = at::get_num_threads();
  // The fewest parts of a matrix that give each thread as many.
  const int64_t parts = std::min(units, threads / std::gcd(threads, job.count));
  at::parallel_for(0, job.count * parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Span own = split(units, parts, task % parts);
      multiply_in_batch(job, task / parts,
                        {own.begin * kUnit, std::min(own.end * kUnit, job.first.rows)});
    }
  });
}

void project(const Projection& job) {
  with_type(job.type, [&]<typename T>(T) {
    constexpr int64_t kChunk = StreamedProjection<T>::kChunk;
    const int64_t grain = ceil_div(int64_t{1} << 15, kChunk * job.depth);  // weights worth a thread
    at::parallel_for(0, ceil_div(job.columns, kChunk), grain, [&](int64_t begin, int64_t end) {
      StreamedProjection<T>(job).run({begin * kChunk, std::min(end * kChunk, job.columns)});
    });
  });
}

void attend_cached(const CachedAttention& job) {
  at::parallel_for(0, job.tokens * job.heads, 1, [&](int64_t begin, int64_t end) {
    with_type(job.type, [&]<typename T>(T) {
      CachedHead<T> attention(job);
      for (int64_t task = begin; task < end; ++task) {
        run_cached_head(attention, task / job.heads, task % job.heads);
      }
    });
  });
}

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
