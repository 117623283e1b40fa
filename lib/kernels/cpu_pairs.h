#pragma once

// Pairs of bf16 numbers, each in the place of one float. AVX-512's dot product multiplies two such
// pairs and adds both products in fp32, so a matmul on pairs has half the depth.

#include "cpu_lanes.h"
#include "vitpar/core/span.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

#ifdef CPU_CAPABILITY_AVX512

inline constexpr bool kHasPairs = true;

// The two instructions are in assembly, since their intrinsics would need a third copy of all
// kernels, for the CPUs that have them.
inline V dot_pairs(const V& a, const V& b, const V& sum) {
  __m512 result = sum;
  asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(__m512(a)), "v"(__m512(b)));
  return result;
}

// Rounds both vectors to bf16, into the two halves of one.
inline __m512i round_to_halves(const V& low, const V& high) {
  __m512i both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(__m512(low)), "v"(__m512(high)));
  return both;
}

// Stores the lanes as half as many pairs of neighbours.
inline void store_neighbours(float* to, const V& value) {
  _mm256_storeu_ps(to, _mm512_castps512_ps256(_mm512_castsi512_ps(round_to_halves(value, value))));
}

// Pairs each number of the lower half with that of the upper half.
inline V interleaved(__m512i halves) {
  using Words = uint16_t __attribute__((vector_size(64)));
  constexpr Words kOrder{0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                         8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  return _mm512_castsi512_ps(_mm512_permutexvar_epi16(__m512i(kOrder), halves));
}

// Pairs each lane of `first` with that of `second`.
inline V interleaved(const V& first, const V& second) {
  return interleaved(round_to_halves(first, second));
}

// Pairs the `kLanes` numbers at `first` with those at `second`, or with zeros if that is null.
inline V interleaved(const c10::BFloat16* first, const c10::BFloat16* second) {
  const __m256i upper = second != nullptr ? _mm256_loadu_epi16(second) : _mm256_setzero_si256();
  return interleaved(
      _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_epi16(first)), upper, 1));
}

#else

// No code of this instruction set calls these.
inline constexpr bool kHasPairs = false;
V dot_pairs(const V& a, const V& b, const V& sum);
void store_neighbours(float* to, const V& value);
V interleaved(const V& first, const V& second);
V interleaved(const c10::BFloat16* first, const c10::BFloat16* second);

#endif

// How a matmul's operands hold their terms. A matmul that sums over a matrix's columns reads what
// `pack_columns` writes, and one that sums over its rows what `pack_rows` leaves.
template <bool kInPairs>
struct MatmulTerms {
  static constexpr int64_t kPerFloat = kInPairs ? 2 : 1;

  static V multiply_add(const V& a, const V& b, const V& sum) {
    if constexpr (kInPairs) {
      return dot_pairs(a, b, sum);
    } else {
      return fma(a, b, sum);
    }
  }

  // Returns the floats that hold these terms.
  static Span places(Span terms) {
    return terms.empty() ? Span{} : Span{terms.begin / kPerFloat, ceil_div(terms.end, kPerFloat)};
  }

  // Pairs neighbouring columns, so each row shrinks to half its length; `to` may be `from`. Without
  // pairs it does nothing, so `to` must then be `from`. `columns` is a multiple of `kLanes`.
  static void pack_columns(const Matrix& from, Span rows, int64_t columns, const Matrix& to) {
    if constexpr (kInPairs) {
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const float* row = from.at(i);
        float* out = to.at(i);
        for (int64_t j = 0; j < columns; j += kLanes) {
          store_neighbours(out + j / 2, load(row + j));
        }
      }
    }
  }

  // Pairs rows 2i and 2i + 1 into row i, in place. `rows` starts at an even row, and a last row
  // that has no partner is paired with zeros.
  static void pack_rows(const Matrix& matrix, Span rows, int64_t columns) {
    if constexpr (kInPairs) {
      for (int64_t i = rows.begin; i < rows.end; i += 2) {
        const float* first = matrix.at(i);
        const float* second = i + 1 < rows.end ? matrix.at(i + 1) : nullptr;
        float* out = matrix.at(i / 2);
        for (int64_t j = 0; j < columns; j += kLanes) {
          store(out + j, interleaved(load(first + j), second != nullptr ? load(second + j) : V(0)));
        }
      }
    }
  }
};

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
