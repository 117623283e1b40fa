#pragma once

// The vector primitives of rows.h on a GPU: a thread block for each row, whose threads take 8
// elements at a time. cpu_lanes.h says what each function does.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstring>
#include <type_traits>

#include "jobs.h"

#define VITPAR_KERNEL __device__ __forceinline__

namespace vitpar::ops::kernels::cuda {

inline constexpr int kLanes = 8;

struct V {
  float lanes[kLanes];

  V() = default;
  VITPAR_KERNEL V(float value) {
#pragma unroll
    for (float& lane : lanes) {
      lane = value;
    }
  }
};

template <typename Lane>
VITPAR_KERNEL V by_lane(const Lane& lane) {
  V result;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    result.lanes[i] = lane(i);
  }
  return result;
}

VITPAR_KERNEL V operator+(const V& a, const V& b) {
  return by_lane([&](int i) { return a.lanes[i] + b.lanes[i]; });
}
VITPAR_KERNEL V operator-(const V& a, const V& b) {
  return by_lane([&](int i) { return a.lanes[i] - b.lanes[i]; });
}
VITPAR_KERNEL V operator*(const V& a, const V& b) {
  return by_lane([&](int i) { return a.lanes[i] * b.lanes[i]; });
}
VITPAR_KERNEL V operator/(const V& a, const V& b) {
  return by_lane([&](int i) { return __fdividef(a.lanes[i], b.lanes[i]); });
}
VITPAR_KERNEL V fma(const V& a, const V& b, const V& c) { return a * b + c; }
VITPAR_KERNEL V exp_of(const V& x) {
  return by_lane([&](int i) { return __expf(x.lanes[i]); });
}
VITPAR_KERNEL V sqrt_of(const V& x) {
  return by_lane([&](int i) { return sqrtf(x.lanes[i]); });
}
VITPAR_KERNEL V abs_of(const V& x) {
  return by_lane([&](int i) { return fabsf(x.lanes[i]); });
}
VITPAR_KERNEL float larger(float a, float b) { return a < b ? b : a; }
VITPAR_KERNEL V larger(const V& a, const V& b) {
  return by_lane([&](int i) { return larger(a.lanes[i], b.lanes[i]); });
}
VITPAR_KERNEL V if_positive(const V& x, const V& then, const V& otherwise) {
  return by_lane([&](int i) { return x.lanes[i] > 0 ? then.lanes[i] : otherwise.lanes[i]; });
}
VITPAR_KERNEL V first_lanes(const V& value, int count, float others = 0) {
  return by_lane([&](int i) { return i < count ? value.lanes[i] : others; });
}
VITPAR_KERNEL float first_lane(const V& value) { return value.lanes[0]; }

// A vector as it lies in memory, which one or two instructions load or store. It is kept as words,
// since the compiler would take narrower elements apart at once, and so wait for the load.
template <typename T>
struct alignas(16) Packed {
  uint32_t words[kLanes * sizeof(T) / 4];
};

template <typename To, typename From>
VITPAR_KERNEL To bits_as(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <typename T>
VITPAR_KERNEL V unpack(const Packed<T>& packed) {
  return by_lane([&](int i) {
    const uint32_t word = packed.words[i * sizeof(T) / 4];
    if constexpr (std::is_same_v<T, float>) {
      return bits_as<float>(word);
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return bits_as<float>(i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
    } else {
      return static_cast<float>(bits_as<T>(static_cast<uint16_t>(word >> (i % 2 * 16))));
    }
  });
}

// One instruction rounds two lanes.
template <typename T>
VITPAR_KERNEL Packed<T> pack(const V& value) {
  Packed<T> packed;
#pragma unroll
  for (size_t i = 0; i < sizeof(packed) / 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      packed.words[i] = bits_as<uint32_t>(value.lanes[i]);
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      packed.words[i] =
          bits_as<uint32_t>(__floats2bfloat162_rn(value.lanes[2 * i], value.lanes[2 * i + 1]));
    } else {
      packed.words[i] =
          bits_as<uint32_t>(__floats2half2_rn(value.lanes[2 * i], value.lanes[2 * i + 1]));
    }
  }
  return packed;
}

VITPAR_KERNEL bool is_packed(const void* address, int count) {
  return count == kLanes && reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

template <typename T>
VITPAR_KERNEL Packed<T> load_packed(const T* from, int count) {
  if (is_packed(from, count)) [[likely]] {
    return *reinterpret_cast<const Packed<T>*>(from);
  }
  return pack<T>(by_lane([&](int i) { return i < count ? static_cast<float>(from[i]) : 0.0F; }));
}

template <typename T>
VITPAR_KERNEL void store_packed(T* to, const Packed<T>& packed, int count) {
  if (is_packed(to, count)) [[likely]] {
    *reinterpret_cast<Packed<T>*>(to) = packed;
    return;
  }
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) {
      to[i] =
          bits_as<T>(static_cast<Bits>(packed.words[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8)));
    }
  }
}

template <typename T>
VITPAR_KERNEL V load(const T* from, int count) {
  return unpack(load_packed(from, count));
}

template <typename T>
VITPAR_KERNEL void store(T* to, const V& value, int count) {
  store_packed(to, pack<T>(value), count);
}

class Factors {
 public:
  VITPAR_KERNEL Factors(const Mask& mask, int64_t /*most*/) : mask_(mask) {}

  VITPAR_KERNEL void draw(int64_t sample, int64_t first, int64_t /*count*/) {
    sample_ = mask_.first_sample + sample;
    first_ = first;
  }

  VITPAR_KERNEL V apply(const V& value, int64_t column) const {
    if (mask_.threshold == 0) {
      return value;
    }
    const int64_t index = first_ + column;
    const auto skipped = static_cast<int>(index % kLanes);
    const unsigned kept =
        (kept_in(index / kLanes) | (skipped > 0 ? kept_in(index / kLanes + 1) << kLanes : 0)) >>
        skipped;
    return value * by_lane([&](int i) { return (kept >> i & 1) != 0 ? mask_.scale : 0.0F; });
  }

 private:
  // Returns a bit for each draw of a Philox block, set if the element is kept.
  VITPAR_KERNEL unsigned kept_in(int64_t block) const {
    const auto words = mask_.random.block(sample_, block);
    unsigned kept = 0;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      kept |= ((words[i / 2] >> (i % 2 * 16) & 0xFFFF) >= mask_.threshold ? 1U : 0U) << i;
    }
    return kept;
  }

  Mask mask_;
  int64_t sample_ = 0;
  int64_t first_ = 0;
};

// A row has a block of threads. A kernel that reduces nothing over a row may give it several.
VITPAR_KERNEL int first_column() {
  return static_cast<int>((blockIdx.y * blockDim.x + threadIdx.x) * kLanes);
}
VITPAR_KERNEL int column_step() { return static_cast<int>(gridDim.y * blockDim.x * kLanes); }
VITPAR_KERNEL int count_at(int64_t column, int64_t width) {
  return static_cast<int>(width - column < kLanes ? width - column : kLanes);
}

template <typename Visit>
VITPAR_KERNEL void for_columns(int64_t width, const Visit& visit) {
  for (int64_t column = first_column(); column < width; column += column_step()) {
    visit(column, count_at(column, width));
  }
}

// A thread loads several vectors before it uses the first, or a long row would wait for each.
template <typename T, typename Visit>
VITPAR_KERNEL void for_values(const T* row, int64_t width, const Visit& visit) {
  constexpr int kAtOnce = 4;
  for (int first = first_column(); first < static_cast<int>(width);
       first += kAtOnce * column_step()) {
    Packed<T> loaded[kAtOnce]{};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (const int i = first + k * column_step(); i < static_cast<int>(width)) {
        loaded[k] = load_packed(row + i, count_at(i, width));
      }
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (const int i = first + k * column_step(); i < static_cast<int>(width)) {
        visit(i, count_at(i, width), unpack(loaded[k]));
      }
    }
  }
}

template <typename Visit>
VITPAR_KERNEL void for_cells(int64_t stretches, int64_t width, const Visit& visit) {
  const auto each = static_cast<int>((width + kLanes - 1) / kLanes);
  for (int cell = threadIdx.x; cell < stretches * each; cell += blockDim.x) {
    const int column = cell % each * kLanes;
    visit(cell / each, column, count_at(column, width));
  }
}

VITPAR_KERNEL void wait_for_row() { __syncthreads(); }
VITPAR_KERNEL bool leads_row() { return threadIdx.x == 0; }

// Reduces several vectors over the row, behind one pair of barriers. Every thread combines the
// warps' results in the same order, and so gets the same bits.
template <size_t kCount, typename Combine>
VITPAR_KERNEL std::array<float, kCount> over_row(const V (&vectors)[kCount],
                                                 const Combine& combine) {
  using Values = std::array<float, kCount>;
  __shared__ Values of_warps[32];
  Values values;
#pragma unroll
  for (size_t k = 0; k < kCount; ++k) {
    values[k] = vectors[k].lanes[0];
#pragma unroll
    for (int i = 1; i < kLanes; ++i) {
      values[k] = combine(values[k], vectors[k].lanes[i]);
    }
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
      values[k] = combine(values[k], __shfl_xor_sync(~0U, values[k], distance));
    }
  }
  wait_for_row();
  if (threadIdx.x % 32 == 0) {
    of_warps[threadIdx.x / 32] = values;
  }
  wait_for_row();
  values = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) {
#pragma unroll
    for (size_t k = 0; k < kCount; ++k) {
      values[k] = combine(values[k], of_warps[warp][k]);
    }
  }
  return values;
}

VITPAR_KERNEL float row_sum(const V& x) {
  return over_row({x}, [](float a, float b) { return a + b; })[0];
}
VITPAR_KERNEL std::array<float, 2> row_sums(const V& x, const V& y) {
  return over_row({x, y}, [](float a, float b) { return a + b; });
}
VITPAR_KERNEL float row_largest(const V& x) {
  return over_row({x}, [](float a, float b) { return larger(a, b); })[0];
}

}  // namespace vitpar::ops::kernels::cuda
