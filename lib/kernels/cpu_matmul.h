#pragma once

// Matmuls on the CPU of tiles that are already in the cache, such as attention's. A block of the
// result stays in registers while the inner dimension is summed.

#include <cstdlib>
#include <new>
#include <utility>

#include "cpu_pairs.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// A block of sums and a row of the right operand just fill the 16 or 32 registers.
inline constexpr int64_t kBlockRows = 6;
inline constexpr int64_t kBlockVectors = kLanes == 16 ? 4 : 2;

// out = start + left x right, where `start` may be null. It is added last, so that the rounding of
// a long sum grows with the number of its slices, and not of its terms.
template <bool kInPairs, int kRows, int kVectors>
void multiply_block(const Matrix& left, const Matrix& right, const Matrix& out, int64_t depth,
                    const Matrix& start) {
  std::array<std::array<V, kVectors>, kRows> sums;  // NOLINT: filled at once
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = V(0);
    __builtin_prefetch(out.data + i / kVectors * out.row + i % kVectors * kLanes);
  }
  const float* a = left.data;
  const float* b = right.data;
  const int64_t a_row = left.row, a_step = left.column, b_step = right.row;
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_step) {
    std::array<V, kVectors> row;  // NOLINT: likewise
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      row[j] = V::loadu(b + j * kLanes);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      V& sum = sums[i / kVectors][i % kVectors];
      sum = MatmulTerms<kInPairs>::multiply_add(V(a[i / kVectors * a_row]), row[i % kVectors], sum);
    }
  }
  const Matrix from = start, to = out;  // local copies, which the stores cannot alias
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t row = i / kVectors, column = i % kVectors * kLanes;
    const V& sum = sums[row][i % kVectors];
    (from.data != nullptr ? sum + V::loadu(from.at(row) + column) : sum)
        .store(to.data + row * to.row + column);
  }
}

template <bool kInPairs = false>
auto block_function(int64_t rows, int64_t vectors) {
  static constexpr auto kFunctions = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{
        &multiply_block<kInPairs, kIndex / kBlockVectors + 1, kIndex % kBlockVectors + 1>...};
  }(std::make_index_sequence<kBlockRows * kBlockVectors>());
  return kFunctions[(rows - 1) * kBlockVectors + vectors - 1];
}

// Computes out [rows, columns] = left x right, or += if `adds`. `right` and `out` have dense rows,
// padded to whole vectors. `depth(rows, first column)` gives the range of the inner dimension that
// a block needs, so that masked terms are never computed.
template <bool kInPairs, typename Depth>
void multiply(int64_t rows, int64_t columns, const Matrix& left, const Matrix& right,
              const Matrix& out, bool adds, const Depth& depth) {
  for (int64_t j = 0; j < columns; j += kBlockVectors * kLanes) {
    const int64_t vectors = std::min(ceil_div(columns - j, kLanes), kBlockVectors);
    for (int64_t i = 0; i < rows; i += kBlockRows) {
      const Span block{i, std::min(i + kBlockRows, rows)};
      if (const Span terms = MatmulTerms<kInPairs>::places(depth(block, j)); !terms.empty()) {
        block_function<kInPairs>(block.size(), vectors)(
            left.from(i, terms.begin), right.from(terms.begin, j), out.from(i, j), terms.size(),
            adds ? out.from(i, j) : Matrix{});
      }
    }
  }
}

// Transposes from [rows, columns] into to [columns, rows] in 4 x 4 blocks. Both must have room for
// multiples of 4.
inline void transpose(int64_t rows, int64_t columns, Matrix from, Matrix to) {
  from.column = to.column = 1;
  for (int64_t i = 0; i < rows; i += 4) {
    for (int64_t j = 0; j < columns; j += 4) {
      __m128 a = _mm_loadu_ps(from.at(i, j)), b = _mm_loadu_ps(from.at(i + 1, j));
      __m128 c = _mm_loadu_ps(from.at(i + 2, j)), d = _mm_loadu_ps(from.at(i + 3, j));
      _MM_TRANSPOSE4_PS(a, b, c, d);
      _mm_storeu_ps(to.at(j, i), a);
      _mm_storeu_ps(to.at(j + 1, i), b);
      _mm_storeu_ps(to.at(j + 2, i), c);
      _mm_storeu_ps(to.at(j + 3, i), d);
    }
  }
}

struct FreeFloats {
  void operator()(float* memory) const { std::free(memory); }
};

inline std::unique_ptr<float, FreeFloats> aligned_floats(int64_t count) {
  auto* memory = static_cast<float*>(std::aligned_alloc(64, round_up(count, 16) * sizeof(float)));
  if (memory == nullptr) {
    throw std::bad_alloc();
  }
  return std::unique_ptr<float, FreeFloats>(memory);
}

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
