#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace vitpar::ops {

// The operations that have a kernel of ours beside their reference of plain ATen operations. The
// last two have one on the CPU only.
enum class Kernel : uint8_t {
  norm,
  dropout,
  activation,
  rope,
  softmax,
  merge,
  adamw,
  attention,
  product
};

// In the order of `Kernel`.
inline constexpr std::array<std::string_view, 9> kKernelNames{
    "norm", "dropout", "activation", "rope", "softmax", "merge", "adamw", "attention", "product"};

// Whether any fused operation runs as our own kernel: on a CPU with AVX2 or AVX-512, and on a CUDA
// GPU that the build has code for, unless all are switched off. Elsewhere, and in fp64, each runs
// its reference.
bool has_kernels(c10::Device device, c10::ScalarType type = c10::kFloat);

// Switches a kernel off or on again. Like LibTorch's own choices of a back end, this holds for the
// whole process, since backward runs on threads that no caller sees. Every rank makes the same
// choice, before it builds its model; `fused::choose_kernels` does that from a check.
void set_kernel_enabled(Kernel kernel, bool enabled);
bool is_kernel_enabled(Kernel kernel);

}  // namespace vitpar::ops
