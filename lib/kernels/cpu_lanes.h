#pragma once

// The vector primitives of rows.h on a CPU: ATen's vectors, with one thread for each row.

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>

#include "cpu_jobs.h"

#define VITPAR_KERNEL inline

namespace vitpar::ops::kernels::VITPAR_TARGET {

using V = at::vec::Vectorized<float>;
inline constexpr int64_t kLanes = V::size();

// Loads the first `count` lanes as fp32; the others are 0.
template <typename T>
V load(const T* from, int64_t count = kLanes) {
  if (count < kLanes) {
    std::array<T, kLanes> padded{};
    std::copy_n(from, count, padded.begin());
    return load(padded.data(), kLanes);
  }
  V value;
  if constexpr (std::is_same_v<T, float>) {
    value = V::loadu(from);
  } else {
    at::vec::load_to_float(from, value);
  }
  return value;
}

template <typename T>
void store(T* to, const V& value, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    value.store(to, static_cast<int>(count));
  } else {
    at::vec::convert_from_float<T>(value, value).store(to, static_cast<int>(count));
  }
}

inline V first_lanes(const V& value, int64_t count, float others = 0) {
  // ATen's `set` branches on the count, which changes from row to row under a causal mask.
  return count < kLanes
             ? V::blendv(V(others), value, V::arange(0.0F, 1.0F) < V(static_cast<float>(count)))
             : value;
}

inline float first_lane(const V& value) {
  std::array<float, kLanes> lanes{};
  value.store(lanes.data());
  return lanes[0];
}

inline V fma(const V& a, const V& b, const V& c) { return at::vec::fmadd(a, b, c); }

// exp(x) to within 3e-7, in half the instructions of ATen's. It is 0 below -88, is at most e^88,
// and propagates NaN.
inline V exp_of(const V& x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // leaves a float's exponent in the sum's lowest bits
  const V bounded = at::vec::clamp(x, V(-88), V(88));
  const V rounded = fma(bounded, V(1.44269504F), V(kRounder));
  const V rest = fma(rounded - V(kRounder), V(-0.693147181F), bounded);
  V series(0.00828929059F);
  for (const float term : {0.0418978221F, 0.166676521F, 0.499991506F, 0.999999701F, 1.0F}) {
    series = fma(series, rest, V(term));
  }
  using Bits = uint32_t __attribute__((vector_size(sizeof(V))));
  return series * std::bit_cast<V>(std::bit_cast<Bits>(rounded) << 23);
}

inline V sqrt_of(const V& x) { return x.sqrt(); }
inline V abs_of(const V& x) { return x.abs(); }
inline V larger(const V& a, const V& b) { return at::vec::clamp_min(a, b); }  // NaN if `a` is
inline V if_positive(const V& x, const V& then, const V& otherwise) {
  return V::blendv(otherwise, then, x > V(0));
}

// Dropout's factors, 0 or the scale, for a range of a sample's elements.
class Factors {
 public:
  Factors(const Mask& mask, int64_t most) : mask_(mask) {
    if (mask.threshold > 0) {
      factors_ = std::make_unique<float[]>(most + 2 * kDraws * kBlocks);
      for (uint64_t round = 0; round < Philox::kRounds; ++round) {
        keys_[round] = {Words{} + (mask.random.key()[0] + round * Philox::kFirstKeyStep),
                        Words{} + (mask.random.key()[1] + round * Philox::kSecondKeyStep)};
      }
    }
  }

  void draw(int64_t sample, int64_t first, int64_t count) {
    skipped_ = first % kDraws;
    for (int64_t done = 0; factors_ && done < skipped_ + count; done += kDraws * kBlocks) {
      draw_blocks(mask_.first_sample + sample, (first + done) / kDraws, &factors_[done]);
    }
  }

  V apply(const V& value, int64_t column) const {
    return factors_ ? value * V::loadu(&factors_[skipped_ + column]) : value;
  }

 private:
  static constexpr int64_t kDraws = 8;  // in a block of Philox
  // Each of Philox's words is the low half of a 64-bit lane, which is what one instruction
  // multiplies.
  using Words = uint64_t __attribute__((vector_size(4 * kLanes)));
  static constexpr int64_t kWords = kLanes / 2;
  static constexpr int64_t kChains = 4;  // independent chains, whose multiplications overlap
  static constexpr int64_t kBlocks = kChains * kWords;

#ifdef CPU_CAPABILITY_AVX512
  static constexpr Words kOrder{0, 4, 1, 5, 2, 6, 3, 7};
  static Words times(Words a, uint64_t b) {
    return Words(_mm512_mul_epu32(__m512i(a), __m512i(Words{} + b)));
  }
  static std::array<Words, 2> paired(Words a, Words b) {
    return {Words(_mm512_unpacklo_epi64(__m512i(a), __m512i(b))),
            Words(_mm512_unpackhi_epi64(__m512i(a), __m512i(b)))};
  }
#else
  static constexpr Words kOrder{0, 2, 1, 3};  // of the blocks in the lanes, which `paired` undoes
  static Words times(Words a, uint64_t b) {
    return Words(_mm256_mul_epu32(__m256i(a), __m256i(Words{} + b)));
  }
  static std::array<Words, 2> paired(Words a, Words b) {
    return {Words(_mm256_unpacklo_epi64(__m256i(a), __m256i(b))),
            Words(_mm256_unpackhi_epi64(__m256i(a), __m256i(b)))};
  }
#endif

  __attribute__((noinline, flatten)) void draw_blocks(uint64_t sample, uint64_t first,
                                                      float* out) const {
    std::array<std::array<Words, 2>, kChains> bits;  // NOLINT: filled at once
#pragma GCC unroll 4
    for (int64_t chain = 0; chain < kChains; ++chain) {
      Words a = kOrder + (first + chain * kWords), b = a >> 32, c = Words{} + sample, d = c >> 32;
#pragma GCC unroll 10
      for (const auto& key : keys_) {
        const Words left = times(a, Philox::kFirstMultiplier),
                    right = times(c, Philox::kSecondMultiplier);
        a = (right >> 32) ^ (b ^ key[0]);
        c = (left >> 32) ^ (d ^ key[1]);
        b = right;
        d = left;
      }
      bits[chain] = paired((a & UINT32_MAX) | b << 32, (c & UINT32_MAX) | d << 32);
    }
    const auto draws = std::bit_cast<std::array<uint16_t, kDraws * kBlocks>>(bits);
    const auto threshold = static_cast<int32_t>(mask_.threshold);
    const float scale = mask_.scale;
    for (int64_t i = 0; i < kDraws * kBlocks; ++i) {
      out[i] = int32_t{draws[i]} >= threshold ? scale : 0;
    }
  }

  std::array<std::array<Words, 2>, Philox::kRounds> keys_{};  // of each round
  Mask mask_;
  std::unique_ptr<float[]> factors_;
  int64_t skipped_ = 0;
};

// Calls `visit(column, count)` for each vector of a row.
template <typename Visit>
void for_columns(int64_t width, const Visit& visit) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) {
    visit(column, kLanes);
  }
  if (column < width) {
    visit(column, width % kLanes);
  }
}

// Calls `visit(column, count, value)` for each vector of a long row.
template <typename T, typename Visit>
void for_values(const T* row, int64_t width, const Visit& visit) {
  for_columns(width, [&](int64_t i, int64_t count) { visit(i, count, load(row + i, count)); });
}

// Calls `visit(stretch, column, count)` for each vector of several short ranges, such as heads.
template <typename Visit>
void for_cells(int64_t stretches, int64_t width, const Visit& visit) {
  for (int64_t stretch = 0; stretch < stretches; ++stretch) {
    for_columns(width, [&](int64_t column, int64_t count) { visit(stretch, column, count); });
  }
}

// These reduce the lanes that a thread has accumulated over a whole row.
inline float row_sum(const V& x) {
  return at::vec::vec_reduce_all<float>([](const V& a, const V& b) { return a + b; }, x);
}
inline std::array<float, 2> row_sums(const V& x, const V& y) { return {row_sum(x), row_sum(y)}; }
inline float row_largest(const V& x) {
  return at::vec::vec_reduce_all<float>([](const V& a, const V& b) { return larger(a, b); }, x);
}

inline void wait_for_row() {}
inline bool leads_row() { return true; }

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
