#pragma once

// The vector primitives of rows.h on a GPU: a thread block for each row, whose threads take 8
// elements at a time. cpu_lanes.h says what each function does.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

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

// An aligned vector, which one or two instructions load or store.
template <typename T>
struct alignas(16) Packed {
  T lanes[kLanes];
};

VITPAR_KERNEL bool is_packed(const void* address, int count) {
  return count == kLanes && reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

template <typename T>
VITPAR_KERNEL V load(const T* from, int count) {
  if (is_packed(from, count)) {
    const auto packed = *reinterpret_cast<const Packed<T>*>(from);
    return by_lane([&](int i) { return static_cast<float>(packed.lanes[i]); });
  }
  return by_lane([&](int i) { return i < count ? static_cast<float>(from[i]) : 0.0F; });
}

template <typename T>
VITPAR_KERNEL void store(T* to, const V& value, int count) {
  Packed<T> packed;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    packed.lanes[i] = static_cast<T>(value.lanes[i]);
  }
  if (is_packed(to, count)) {
    *reinterpret_cast<Packed<T>*>(to) = packed;
    return;
  }
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) {
      to[i] = packed.lanes[i];
    }
  }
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

template <typename Visit>
VITPAR_KERNEL void for_columns(int64_t width, const Visit& visit) {
  const int64_t step = int64_t{blockDim.x} * kLanes;
  for (int64_t column = int64_t{threadIdx.x} * kLanes; column < width; column += step) {
    visit(column, static_cast<int>(width - column < kLanes ? width - column : kLanes));
  }
}

template <typename Visit>
VITPAR_KERNEL void for_cells(int64_t stretches, int64_t width, const Visit& visit) {
  const auto each = static_cast<int>((width + kLanes - 1) / kLanes);
  for (int cell = threadIdx.x; cell < stretches * each; cell += blockDim.x) {
    const int column = cell % each * kLanes;
    visit(cell / each, column, static_cast<int>(width - column < kLanes ? width - column : kLanes));
  }
}

VITPAR_KERNEL void wait_for_row() { __syncthreads(); }
VITPAR_KERNEL bool leads_row() { return threadIdx.x == 0; }

// Every thread combines the warps' results in the same order, and so gets the same bits.
template <typename Combine>
VITPAR_KERNEL float over_row(const V& x, const Combine& combine) {
  __shared__ float of_warps[32];
  float value = x.lanes[0];
#pragma unroll
  for (int i = 1; i < kLanes; ++i) {
    value = combine(value, x.lanes[i]);
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  wait_for_row();
  if (threadIdx.x % 32 == 0) {
    of_warps[threadIdx.x / 32] = value;
  }
  wait_for_row();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) {
    value = combine(value, of_warps[warp]);
  }
  return value;
}

VITPAR_KERNEL float row_sum(const V& x) {
  return over_row(x, [](float a, float b) { return a + b; });
}
VITPAR_KERNEL float row_largest(const V& x) {
  return over_row(x, [](float a, float b) { return larger(a, b); });
}

}  // namespace vitpar::ops::kernels::cuda
