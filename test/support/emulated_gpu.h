#pragma once

#include <memory>
#include <vector>

#include "emulation/grid.h"
#include "kernels/entries.h"
#include "kernels/launch.h"
#include "support/ranks.h"

namespace vitpar::test {

// While this lives, operations on the CPU's tensors run the CUDA kernels' source, cut into blocks
// as on a GPU. Only one thread may use them.
class EmulatedGpu {
 public:
  explicit EmulatedGpu(const emulation::Device& kind = {}) {
    emulation::device = kind;
    ops::kernels::cpu_entries() = {ops::kernels::cuda::parts, run};
  }
  ~EmulatedGpu() { ops::kernels::cpu_entries() = native_; }
  EmulatedGpu(const EmulatedGpu&) = delete;
  EmulatedGpu& operator=(const EmulatedGpu&) = delete;

  // Null unless it is wanted and the device under test is the CPU.
  static std::unique_ptr<EmulatedGpu> on_cpu_if(bool is_wanted) {
    return is_wanted && device().is_cpu() ? std::make_unique<EmulatedGpu>() : nullptr;
  }

  const std::vector<emulation::Geometry>& launches() const { return emulation::device.launches; }

 private:
  static void run(const ops::kernels::Job& job, const ops::kernels::Launch& launch) {
    if (const char* failure = ops::kernels::cuda::run(job, launch, nullptr)) {
      throw ops::kernels::LaunchError(failure);
    }
  }

  ops::kernels::Entries native_ = ops::kernels::cpu_entries();
};

}  // namespace vitpar::test
