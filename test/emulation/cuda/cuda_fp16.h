#pragma once

#include <c10/util/Half.h>

#include <array>

// It rounds to the nearest even, as CUDA's does.
using __half = c10::Half;

inline std::array<__half, 2> __floats2half2_rn(float low, float high) { return {low, high}; }
