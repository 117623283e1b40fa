#pragma once

// Checking our kernels on the hardware at hand, and choosing which of them run.

#include <cstdint>
#include <string>
#include <vector>

#include "vitpar/dist/group.h"
#include "vitpar/ops/fused.h"

namespace vitpar::fused {

struct KernelCheck {
  ops::Kernel kernel = ops::Kernel::norm;
  std::string name;
  // The worst of the outputs and gradients: the largest difference from the reference, as a share
  // of the reference's largest value. It is infinite for a NaN, or if the kernel did not start.
  double error = 0;
  double tolerance = 0;
  std::string problem;  // why the kernel did not start, or empty

  bool passed() const { return error <= tolerance; }
};

// Runs each kernel that this build uses for `device` and `type`, forward and backward, whether or
// not it is switched off, and compares it with its reference in fp64. There are none in fp64. It
// switches nothing, draws from no generator, needs no other rank, and may run on several threads at
// once. A fault of the device is an `Error` that names the kernel and `--kernels reference`.
std::vector<KernelCheck> check_kernels(at::Device device, at::ScalarType type);

// Checks `attention::attend` likewise, on whichever kernels it chooses for `device` and `type`,
// most of which are LibTorch's: with and without grouped heads, packed documents and padding. On a
// GPU that may compile cuDNN's plans, so it is not part of `check_kernels`.
KernelCheck check_attention(at::Device device, at::ScalarType type);

enum class Kernels : uint8_t {
  checked,    // those that pass `check_kernels` on every rank
  fused,      // all, unchecked; an `InputError` if there are none for this device and type
  reference,  // none
};

// Sets every switch of `ops::set_kernel_enabled`, alike on all of `ranks`. Each of them calls this
// before it builds its model. Returns, on every rank, one line about the kernels that gave way to
// their references, or an empty string if none did.
std::string choose_kernels(const dist::Group& ranks, at::ScalarType type,
                           Kernels choice = Kernels::checked);

}  // namespace vitpar::fused
