#pragma once

// Checking our kernels on the hardware at hand, and choosing which of them run.

#include <cstdint>
#include <string>
#include <vector>

#include "vitpar/dist/group.h"
#include "vitpar/kernels/switches.h"

namespace vitpar::fused {

// The result of comparing one kernel with its reference.
struct KernelCheck {
  ops::Kernel kernel = ops::Kernel::norm;
  std::string name;
  // The largest difference from the reference, relative to the reference's largest value, in the
  // worst of the outputs and gradients. It is infinite for a NaN, or if the kernel did not start.
  double error = 0;
  double tolerance = 0;
  std::string problem;  // why the kernel did not start, or empty

  bool passed() const { return error <= tolerance; }
};

// Runs each kernel that this build uses for `device` and `type`, forward and backward, whether or
// not it is switched off, and compares it with its reference in fp64. For fp64 there are no
// kernels. The check changes no switch, draws from no generator, needs no other rank, and may run
// on several threads at once. A device fault throws an `Error` that names the kernel and `--kernels
// reference`.
std::vector<KernelCheck> check_kernels(at::Device device, at::ScalarType type);

// Compares `attention::attend` with its result in fp64, on whichever kernels it chooses for
// `device` and `type`, most of which are LibTorch's: with and without grouped heads, packed
// documents and padding. On a GPU this may compile cuDNN's plans, so it is not part of
// `check_kernels`.
KernelCheck check_attention(at::Device device, at::ScalarType type);

// Which of our kernels `choose_kernels` switches on.
enum class Kernels : uint8_t {
  checked,    // those that pass `check_kernels` on every rank
  fused,      // all, unchecked; an `InputError` if there are none for this device and type
  reference,  // none
};

// Sets every switch of `ops::set_kernel_enabled`, the same on all of `ranks`. Each rank calls this
// before it builds its model. Returns, on every rank, one line about the kernels that were replaced
// by their references, or an empty string if none was.
std::string choose_kernels(const dist::Group& ranks, at::ScalarType type,
                           Kernels choice = Kernels::checked);

}  // namespace vitpar::fused
