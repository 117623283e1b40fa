#pragma once

// Lists our fused kernels, and switches each between the kernel and its reference.

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace vitpar::ops {

// The operations that have a kernel of ours beside their reference of plain ATen operations.
// `attention` and `matmul` have a kernel on the CPU only.
enum class Kernel : uint8_t {
  norm,
  dropout,
  activation,
  join,
  rope,
  softmax,
  merge,
  adamw,
  permute,
  attention,
  matmul
};

// The kernels' names, in the order of `Kernel`.
inline constexpr std::array<std::string_view, 11> kKernelNames{
    "norm",  "dropout", "activation", "join",      "rope",  "softmax",
    "merge", "adamw",   "permute",    "attention", "matmul"};

// Whether any fused operation runs as our own kernel: on a CPU with AVX2 or AVX-512, and on a CUDA
// GPU that the build has code for, unless all kernels are switched off. Elsewhere, and in fp64,
// each operation runs its reference.
bool has_kernels(c10::Device device, c10::ScalarType type = c10::kFloat);

// Switches a kernel off or on again. Like LibTorch's own choices of a back end, this holds for the
// whole process, since backward runs on threads that no caller sees. Every rank must make the same
// choice before it builds its model; `fused::choose_kernels` does so from a check.
void set_kernel_enabled(Kernel kernel, bool enabled);
bool is_kernel_enabled(Kernel kernel);

}  // namespace vitpar::ops
