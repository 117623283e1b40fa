#pragma once

// Matmuls of whole layers on the CPU, in fp32 or on pairs of bf16 numbers.

#include "cpu_matmul.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// One thread's rectangle of a matmul. A tile of the right operand is packed into panels that stay
// in the L2 cache, and the left operand passes over them a block's rows at a time.
//
// The depth is the inner dimension, and a tile is multiplied one slice of it at a time. Slices are
// measured in places. A place is 32 bits, so it holds one fp32 term of the sum or two bf16 terms.
template <typename In, typename Out>
class TiledMatmul {
 public:
  static constexpr bool kInPairs = !std::is_same_v<In, float>;
  static constexpr int64_t kTerms = MatmulTerms<kInPairs>::kPerFloat;  // in a place

  // With `is_upper`, each row starts at the square of 16 x 16 elements that is on the diagonal.
  explicit TiledMatmul(const MatmulOf<In, Out>& job, bool is_upper = false)
      : job_(job), is_upper_(is_upper) {}

  void run(Span rows, Span columns) {
    const int64_t width =
        round_up(ceil_div(columns.size(), ceil_div(columns.size(), kColumns)), kPanel);
    const int64_t bands = kRounds && slices_ > 1 ? ceil_div(rows.size(), kHeldRows) : 1;
    for (int64_t band = 0; band < bands; ++band) {
      const Span own = split(rows.size(), bands, band);
      rows_ = {rows.begin + own.begin, rows.begin + own.end};
      for (int64_t j = columns.begin; j < columns.end; j += width) {
        tile_ = {j, std::min(j + width, columns.end)};
        multiply_tile();
      }
    }
  }

 private:
  static constexpr bool kRounds = !std::is_same_v<Out, float>;
  static constexpr int64_t kDepth = kInPairs ? 384 : 192;
  static constexpr int64_t kColumns = kInPairs ? 256 : 384;
  static constexpr int64_t kRows = 8 * kBlockRows;
  static constexpr int64_t kStrip = kBlockRows * kDepth + 16;
  static constexpr int64_t kPanel = kBlockVectors * kLanes;
  // A result that is rounded keeps its fp32 sums between the slices, for a band of this many rows.
  static constexpr int64_t kHeldRows = kRounds ? 2048 : 0;

  // The depth is odd, or the panels' rows for one term would evict each other from the cache.
  int64_t panel_depth() const { return places_.size() | 1; }
  Matrix panel_at(int64_t column) const { return {panels_ + column * panel_depth(), kPanel}; }

  // Returns the places of a matrix whose columns are terms, if it is in fp32 or has dense rows.
  static Matrix places_of(const MatrixOf<In>& matrix) {
    return {reinterpret_cast<float*>(matrix.data), matrix.row / kTerms, matrix.column};
  }

  // Returns a vector of one place of the slice, from a matrix whose dense rows are its terms.
  V load_place(const MatrixOf<In>& terms, int64_t place, int64_t column) const {
    const In* first = terms.data + place * kTerms * terms.row + column;
    if constexpr (kInPairs) {
      const bool is_whole = (places_.begin + place + 1) * kTerms <= job_.depth;
      return interleaved(first, is_whole ? first + terms.row : nullptr);
    } else {
      return load(first);
    }
  }

  void multiply_tile() {
    for (slice_ = 0; slice_ < slices_; ++slice_) {
      places_ = split(ceil_div(job_.depth, kTerms), slices_, slice_);
      pack_panels();
      for (int64_t i = rows_.begin; i < rows_.end; i += kRows) {
        multiply_rows({i, std::min(i + kRows, rows_.end)});
      }
    }
  }

  void pack_panels() const {
    const MatrixOf<In> from = job_.right.from(places_.begin * kTerms, tile_.begin);
    const int64_t depth = places_.size();
    if (from.column == 1) {
      const int64_t stride = panel_depth();
      const auto width = static_cast<size_t>(tile_.size());
      float* const panels = panels_;
      for (int64_t k = 0; k < depth; ++k) {
        for (size_t j = 0; j < width; j += kLanes) {
          for (int64_t term = 0; term < kTerms; ++term) {
            __builtin_prefetch(from.data + ((k + 4) * kTerms + term) * from.row + j);
          }
          store(panels + j / kPanel * stride * kPanel + k * kPanel + j % kPanel,
                load_place(from, k, j));
        }
      }
      return;
    }
    const Matrix columns = places_of(from.transposed());
    const int64_t whole = depth / 4 * 4;
    for (int64_t j = 0; j < tile_.size(); j += kPanel) {
      const int64_t count = std::min(kPanel, tile_.size() - j);
      transpose(count, whole, columns.from(j), panel_at(j));
      for (int64_t i = whole * count; i < depth * count; ++i) {
        *panel_at(j).at(i / count, i % count) = *columns.at(j + i % count, i / count);
      }
    }
  }

  // If the left operand is column-major, every term is in another cache line, and those lines evict
  // each other. So it is copied into strips, by whole vectors whose ends the next term overwrites.
  void pack_strips(const MatrixOf<In>& terms, Span rows) const {
    constexpr int64_t kLoaded = 8;  // the numbers that one load of a term takes
    const int64_t depth = places_.size(), count = ceil_div(rows.size(), kBlockRows);
    const int64_t loadable =
        std::min(count, (job_.rows - rows.begin - kLoaded + kBlockRows) / kBlockRows);
    const int64_t whole = std::min(depth, job_.depth / kTerms - places_.begin);
    float* const strips = strips_;
    for (int64_t k = 0; k < whole; ++k) {
      const In* first = terms.at(k * kTerms);
      for (int64_t term = 0; term < kTerms; ++term) {
        for (int64_t line = 0; line < kRows; line += 16 * kTerms) {
          __builtin_prefetch(first + (8 * kTerms + term) * terms.row + line);
        }
      }
      for (int64_t strip = 0; strip < loadable; ++strip) {
        const In* from = first + strip * kBlockRows;
        float* to = strips + strip * kStrip + k * kBlockRows;
        if constexpr (kInPairs) {
          const __m128i a = _mm_loadu_epi16(from), b = _mm_loadu_epi16(from + terms.row);
          _mm_storeu_epi16(to, _mm_unpacklo_epi16(a, b));
          _mm_storeu_epi16(to + 4, _mm_unpackhi_epi16(a, b));
        } else {
          _mm256_storeu_ps(to, _mm256_loadu_ps(from));
        }
      }
    }
    // What is left are the matrix's last rows, and a last term that has no partner.
    for (int64_t i = 0; i < rows.size(); ++i) {
      for (int64_t k = i < loadable * kBlockRows ? whole : 0; k < depth; ++k) {
        std::array<In, kTerms> place{};
        for (int64_t term = 0; term < (k < whole ? kTerms : 1); ++term) {
          place[term] = *terms.at(k * kTerms + term, i);
        }
        strips[i / kBlockRows * kStrip + k * kBlockRows + i % kBlockRows] =
            std::bit_cast<float>(place);
      }
    }
  }

  void multiply_rows(Span rows) const {
    const MatrixOf<In> left = job_.left.from(rows.begin, places_.begin * kTerms);
    if (left.column != 1) {
      pack_strips(left.transposed(), rows);
    }
    for (int64_t strip = 0, i = rows.begin; i < rows.end; ++strip, i += kBlockRows) {
      multiply_strip(left.column != 1 ? Matrix{strips_ + strip * kStrip, 1, kBlockRows}
                                      : places_of(left.from(i - rows.begin)),
                     {i, std::min(i + kBlockRows, rows.end)});
    }
  }

  void multiply_strip(const Matrix& left, Span rows) const {
    Matrix start{}, sums{};
    if constexpr (kRounds) {
      sums = Matrix{held_, kColumns}.from(slices_ > 1 ? rows.begin - rows_.begin : 0);
    } else {
      sums = job_.out.from(rows.begin, tile_.begin);
      start = job_.start.data != nullptr ? job_.start.from(rows.begin, tile_.begin) : start;
    }
    start = slice_ > 0 ? sums : start;
    const int64_t diagonal = is_upper_ ? rows.begin / 16 * 16 - tile_.begin : 0;
    for (int64_t panel = 0; panel < tile_.size(); panel += kPanel) {
      const int64_t j = std::max(panel, diagonal);
      if (const int64_t width = std::min(panel + kPanel, tile_.size()) - j; width > 0) {
        block_function<kInPairs>(rows.size(), width / kLanes)(
            left, panel_at(panel).from(0, j - panel), sums.from(0, j), places_.size(),
            start.data != nullptr ? start.from(0, j) : start);
      }
    }
    if constexpr (kRounds) {
      if (slice_ + 1 == slices_) {
        round_rows(sums, rows);
      }
    }
  }

  void round_rows(const Matrix& sums, Span rows) const {
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const float* sum = sums.at(i - rows.begin);
      const Out* start = job_.start.data != nullptr ? job_.start.at(i, tile_.begin) : nullptr;
      auto* out = reinterpret_cast<float*>(job_.out.at(i, tile_.begin));
      for (int64_t j = 0, end = tile_.size(); j < end; j += kLanes) {
        store_neighbours(out + j / 2,
                         load(sum + j) + (start != nullptr ? load(start + j, kLanes) : V(0)));
      }
    }
  }

  const MatmulOf<In, Out>& job_;
  bool is_upper_;
  int64_t slices_ = ceil_div(job_.depth, kTerms* kDepth);
  // Each thread keeps its buffer, so that the panels stay in its core's cache.
  float* panels_ = [] {
    thread_local const auto kBuffer =
        aligned_floats((kDepth + 1 + kHeldRows) * kColumns + kRows / kBlockRows * kStrip);
    return kBuffer.get();
  }();
  float* held_ = panels_ + (kDepth + 1) * kColumns;
  float* strips_ = held_ + kHeldRows * kColumns;
  // The current band of rows, tile of columns and slice of the depth.
  Span rows_, tile_, places_;
  int64_t slice_ = 0;
};

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
