#pragma once

#include <c10/util/BFloat16.h>

// It rounds to the nearest even, as CUDA's does.
using __nv_bfloat16 = c10::BFloat16;
