#pragma once

// The two CPU kernels of a generation step, whose time goes into reading memory: a few rows times a
// weight, and one query against a cache. A row's result does not depend on the other rows, to the
// last bit.

#include <cmath>
#include <vector>

#include "cpu_matmul.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// Stores the sum of each vector's lanes.
inline void store_four_sums(float* to, const V& a, const V& b, const V& c, const V& d) {
  const auto folded = [](const V& x) -> __m256 {
#ifdef CPU_CAPABILITY_AVX512
    return _mm256_add_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps(x, 1));
#else
    return x;
#endif
  };
  const __m256 sums =
      _mm256_hadd_ps(_mm256_hadd_ps(folded(a), folded(b)), _mm256_hadd_ps(folded(c), folded(d)));
  _mm_storeu_ps(to, _mm_add_ps(_mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1)));
}

// One thread's part of a `Projection`. Each result is a dot product, so the weight is read once, in
// the order in which it is stored, and is never packed.
template <typename T>
class StreamedProjection {
 public:
  static constexpr int64_t kChunk = 48;  // columns that are rounded and stored together

  explicit StreamedProjection(const Projection& job)
      : job_(job),
        padded_depth_(round_up(job.depth, kLanes)),
        memory_(aligned_floats(job.rows * (padded_depth_ + kSumsRow))) {
    // A group's rows are interleaved vector by vector, in fp32.
    for (int64_t row = 0; row < job.rows; ++row) {
      const int64_t first = row / kGroup * kGroup;
      const int64_t size = std::min(kGroup, job.rows - first);
      float* to = inputs(first) + (row - first) * kLanes;
      for_values(static_cast<const T*>(job.x) + row * job.x_row, job.depth,
                 [&](int64_t k, int64_t, const V& value) { value.store(to + k * size); });
    }
  }

  void run(Span columns) const {
    for (int64_t first = columns.begin; first < columns.end; first += kChunk) {
      const int64_t width = std::min(kChunk, columns.end - first);
      for (int64_t j = 0; j < width; j += kTile) {
        multiply_tile(first + j, j);
      }
      for (int64_t row = 0; row < job_.rows; ++row) {
        for_values(sums(row), width, [&](int64_t j, int64_t count, const V& sum) {
          const auto* bias = static_cast<const T*>(job_.bias);
          store(static_cast<T*>(job_.out) + row * job_.columns + first + j,
                bias != nullptr ? sum + load(bias + first + j, count) : sum, count);
        });
      }
    }
  }

 private:
  // A group's sums for a tile, the tile's weights and one input just fill 16 registers.
  static constexpr int64_t kGroup = 4;
  static constexpr int64_t kTile = 3;
  static constexpr int64_t kSumsRow = kChunk + kLanes;
  static constexpr int64_t kStepBytes = kTile * kLanes * sizeof(T);
  static constexpr int64_t kBytesAhead = 2048;

  using Tile = std::array<const T*, kTile>;

  float* inputs(int64_t row) const { return memory_.get() + row * padded_depth_; }
  float* sums(int64_t row) const { return inputs(job_.rows) + row * kSumsRow; }

  // While the groups pass over a tile, each prefetches its share of the next tile.
  void multiply_tile(int64_t column, int64_t place) const {
    Tile tile;  // NOLINT: filled at once
    for (int64_t j = 0; j < kTile; ++j) {
      tile[j] = static_cast<const T*>(job_.weight) +
                std::min(column + j, job_.columns - 1) * job_.weight_row;
    }
    const auto* ahead = reinterpret_cast<const char*>(tile.back() + job_.depth) + kBytesAhead;
    const int64_t step = ceil_div(kStepBytes, ceil_div(job_.rows, kGroup));
    for (int64_t row = 0; row < job_.rows; row += kGroup) {
      static constexpr std::array kBySize{&multiply_group<1>, &multiply_group<2>,
                                          &multiply_group<3>, &multiply_group<4>};
      kBySize[std::min(kGroup, job_.rows - row) - 1](inputs(row), tile, job_.depth,
                                                     sums(row) + place, ahead, step);
      ahead += job_.depth / kLanes * step;
    }
  }

  template <int kRows>
  __attribute__((flatten)) static void multiply_group(const float* x, const Tile& tile,
                                                      int64_t depth, float* out, const char* ahead,
                                                      int64_t step) {
    std::array<std::array<V, kTile>, kRows> sums;  // NOLINT: filled at once
#pragma GCC unroll 4
    for (auto& row : sums) {
      row = {V(0), V(0), V(0)};
    }
    for_columns(depth, [&](int64_t k, int64_t count) {
#pragma GCC unroll 3
      for (int64_t line = 0; line < kStepBytes; line += 64) {
        __builtin_prefetch(ahead + line);
      }
      ahead += step;
      const std::array weights{load(tile[0] + k, count), load(tile[1] + k, count),
                               load(tile[2] + k, count)};
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        V input = V::loadu(x + k * kRows + i * kLanes);
        sums[i] = {fma(input, weights[0], sums[i][0]), fma(input, weights[1], sums[i][1]),
                   fma(input, weights[2], sums[i][2])};
      }
    });
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      store_four_sums(out + i * kSumsRow, sums[i][0], sums[i][1], sums[i][2], sums[i][2]);
    }
  }

  const Projection& job_;
  int64_t padded_depth_;
  std::unique_ptr<float, FreeFloats> memory_;
};

// Runs a `CachedAttention` for one new token and one key head at a time.
template <typename T>
class CachedHead {
 public:
  explicit CachedHead(const CachedAttention& job)
      : job_(job), width_(round_up(job.head_dim, kLanes)) {}

  void run(int64_t token, int64_t head) {
    const int64_t sequence = job_.sequences[token];
    const int64_t position = job_.positions[token];
    std::copy_n(row_of(job_.k, token, head), job_.head_dim,
                row_of(job_.keys, sequence, head, position));
    std::copy_n(row_of(job_.v, token, head), job_.head_dim,
                row_of(job_.values, sequence, head, position));

    seen_ = std::min(position + 1, job_.window);
    queries_.resize(job_.sharing * width_);
    scores_.resize(job_.sharing * round_up(seen_, kLanes));
    outputs_.assign(job_.sharing * width_, 0);
    for (int64_t i = 0; i < job_.sharing; ++i) {
      for_values(row_of(job_.q, token, head * job_.sharing + i), job_.head_dim,
                 [&](int64_t j, int64_t, const V& q) {
                   (q * V(job_.scale)).store(&queries_[i * width_ + j]);
                 });
    }
    score(row_of(job_.keys, sequence, head, position + 1 - seen_));
    for (int64_t i = 0; i < job_.sharing; ++i) {
      take_softmax(scores(i));
    }
    mix(row_of(job_.values, sequence, head, position + 1 - seen_));
    for (int64_t i = 0; i < job_.sharing; ++i) {
      T* out = row_of(job_.output, token, head * job_.sharing + i);
      for_values(&outputs_[i * width_], job_.head_dim,
                 [&](int64_t j, int64_t count, const V& value) { store(out + j, value, count); });
    }
  }

 private:
  static T* row_of(const Strided& x, int64_t batch, int64_t head, int64_t token = 0) {
    return static_cast<T*>(x.data) + batch * x.batch + head * x.head + token * x.token;
  }

  float* scores(int64_t query) { return &scores_[query * round_up(seen_, kLanes)]; }

  // Returns the rows of four tokens. Past the last token, they repeat it.
  std::array<const T*, 4> four_rows(const T* rows, int64_t first) const {
    const auto row = [&](int64_t i) { return rows + std::min(i, seen_ - 1) * job_.head_dim; };
    return {row(first), row(first + 1), row(first + 2), row(first + 3)};
  }

  void score(const T* keys) {
    for (int64_t key = 0; key < seen_; key += 4) {
      const auto rows = four_rows(keys, key);
      for (int64_t i = 0; i < job_.sharing; ++i) {
        std::array sums{V(0), V(0), V(0), V(0)};
        for_columns(job_.head_dim, [&](int64_t j, int64_t count) {
          const V q = V::loadu(&queries_[i * width_ + j]);
#pragma GCC unroll 4
          for (int n = 0; n < 4; ++n) {
            sums[n] = fma(q, load(rows[n] + j, count), sums[n]);
          }
        });
        store_four_sums(scores(i) + key, sums[0], sums[1], sums[2], sums[3]);
      }
    }
  }

  // Leaves zeros after the last key, up to a whole vector.
  void take_softmax(float* row) const {
    V largest(-INFINITY);
    for_columns(seen_, [&](int64_t j, int64_t count) {
      largest = larger(largest, first_lanes(V::loadu(row + j), count, -INFINITY));
    });
    const V shift(row_largest(largest));
    V sum(0);
    for_columns(seen_, [&](int64_t j, int64_t count) {
      const V weight = first_lanes(exp_of(V::loadu(row + j) - shift), count);
      weight.store(row + j);
      sum = sum + weight;
    });
    const V scale(1 / row_sum(sum));
    for_columns(seen_, [&](int64_t j, int64_t) { (V::loadu(row + j) * scale).store(row + j); });
  }

  void mix(const T* values) {
    for (int64_t key = 0; key < seen_; key += 4) {
      const auto rows = four_rows(values, key);
      for (int64_t i = 0; i < job_.sharing; ++i) {
        const float* weight = scores(i) + key;
        const std::array weights{V(weight[0]), V(weight[1]), V(weight[2]), V(weight[3])};
        float* out = &outputs_[i * width_];
        for_columns(job_.head_dim, [&](int64_t j, int64_t count) {
          V sum = V::loadu(out + j);
#pragma GCC unroll 4
          for (int n = 0; n < 4; ++n) {
            sum = fma(weights[n], load(rows[n] + j, count), sum);
          }
          sum.store(out + j);
        });
      }
    }
  }

  const CachedAttention job_;
  int64_t width_;     // of a head, in whole vectors
  int64_t seen_ = 0;  // the number of keys that the token sees
  std::vector<float> queries_, scores_, outputs_;
};

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
