#pragma once

// Matmuls on the CPU: of attention's tiles, which are already in the cache, and of whole layers in
// fp32. A block of the result stays in registers while the inner dimension is summed.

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

// One thread's rectangle of a matmul. A tile of the right operand is packed into panels that stay
// in the L2 cache, and the left operand passes over them a block's rows at a time.
class TiledMatmul {
 public:
  // With `is_upper`, each row starts at the square of 16 x 16 elements that is on the diagonal.
  explicit TiledMatmul(const Matmul& job, bool is_upper = false) : job_(job), is_upper_(is_upper) {}

  void run(Span rows, Span columns) {
    const int64_t slices = ceil_div(job_.depth, kDepth);
    const int64_t width =
        round_up(ceil_div(columns.size(), ceil_div(columns.size(), kColumns)), kPanel);
    for (int64_t slice = 0; slice < slices; ++slice) {
      terms_ = split(job_.depth, slices, slice);
      for (int64_t j = columns.begin; j < columns.end; j += width) {
        const Span tile{j, std::min(j + width, columns.end)};
        pack(tile);
        for (int64_t i = rows.begin; i < rows.end; i += kRows) {
          multiply_rows({i, std::min(i + kRows, rows.end)}, tile,
                        slice == 0 ? job_.start : job_.out);
        }
      }
    }
  }

 private:
  static constexpr int64_t kDepth = 192;
  static constexpr int64_t kColumns = 384;
  static constexpr int64_t kRows = 8 * kBlockRows;
  static constexpr int64_t kStrip = kBlockRows * kDepth + 16;
  static constexpr int64_t kPanel = kBlockVectors * kLanes;

  // The depth is odd, or the panels' rows for one term would evict each other from the cache.
  int64_t panel_depth() const { return terms_.size() | 1; }
  Matrix panel_at(int64_t column) const { return {panels_ + column * panel_depth(), kPanel}; }

  void pack(Span tile) const {
    const Matrix from = job_.right.from(terms_.begin, tile.begin);
    if (from.column == 1) {
      const int64_t depth = terms_.size(), stride = panel_depth();
      float* const panels = panels_;
      for (int64_t k = 0; k < depth; ++k) {
        const float* row = from.data + k * from.row;
        for (size_t j = 0; j < static_cast<size_t>(tile.size()); j += kLanes) {
          __builtin_prefetch(row + 4 * from.row + j);
          store(panels + j / kPanel * stride * kPanel + k * kPanel + j % kPanel, load(row + j));
        }
      }
      return;
    }
    const int64_t whole = terms_.size() / 4 * 4;
    for (int64_t j = 0; j < tile.size(); j += kPanel) {
      const int64_t count = std::min(kPanel, tile.size() - j);
      transpose(count, whole, from.from(0, j).transposed(), panel_at(j));
      for (int64_t i = whole * count; i < terms_.size() * count; ++i) {
        *panel_at(j).at(i / count, i % count) = *from.at(i / count, j + i % count);
      }
    }
  }

  // If the left operand is column-major, every term is in another cache line, and those lines evict
  // each other. So it is copied into strips, by whole vectors whose ends the next term overwrites.
  void multiply_rows(Span rows, Span tile, const Matrix& start) const {
    const Matrix left = job_.left.from(rows.begin, terms_.begin);
    const int64_t strips = left.column == 1 ? 0
                                            : std::min(ceil_div(rows.size(), kBlockRows),
                                                       (job_.rows - rows.begin - 2) / kBlockRows);
    for (int64_t k = 0; strips > 0 && k < terms_.size(); ++k) {
      for (int64_t line = 0; line < kRows; line += 16) {
        __builtin_prefetch(left.at(line, k + 8));
      }
      for (int64_t strip = 0; strip < strips; ++strip) {
        _mm256_storeu_ps(strips_ + strip * kStrip + k * kBlockRows,
                         _mm256_loadu_ps(left.data + k * left.column + strip * kBlockRows));
      }
    }
    for (int64_t strip = 0, i = rows.begin; i < rows.end; ++strip, i += kBlockRows) {
      const Matrix own = strip < strips ? Matrix{strips_ + strip * kStrip, 1, kBlockRows}
                                        : left.from(i - rows.begin);
      for (int64_t panel = tile.begin; panel < tile.end; panel += kPanel) {
        const int64_t j = is_upper_ ? std::max(panel, i / 16 * 16) : panel;
        if (const int64_t width = std::min(panel + kPanel, tile.end) - j; width > 0) {
          block_function(std::min(kBlockRows, rows.end - i), width / kLanes)(
              own, panel_at(panel - tile.begin).from(0, j - panel), job_.out.from(i, j),
              terms_.size(), start.data != nullptr ? start.from(i, j) : start);
        }
      }
    }
  }

  const Matmul& job_;
  bool is_upper_;
  // Each thread keeps its buffer, so that the buffer stays in its core's cache.
  float* panels_ = [] {
    thread_local const auto kBuffer =
        aligned_floats((kDepth + 1) * kColumns + kRows / kBlockRows * kStrip);
    return kBuffer.get();
  }();
  float* strips_ = panels_ + (kDepth + 1) * kColumns;
  Span terms_;
};

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
