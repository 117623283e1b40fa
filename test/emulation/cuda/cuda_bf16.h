#pragma once

#include <c10/util/BFloat16.h>

#include <array>

// It rounds to the nearest even, as CUDA's does.
using __nv_bfloat16 = c10::BFloat16;

inline std::array<__nv_bfloat16, 2> __floats2bfloat162_rn(float low, float high) {
  return {low, high};
}
