#pragma once

#include <c10/util/Half.h>

// It rounds to the nearest even, as CUDA's does.
using __half = c10::Half;
