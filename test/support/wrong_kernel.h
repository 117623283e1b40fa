#pragma once

// Planting a CPU kernel whose output is wrong.

#include <functional>
#include <string>
#include <utility>

#include "kernels/entries.h"
#include "vitpar/core/error.h"

namespace vitpar::test {

// While this lives, the process's table holds a kernel that works on a slightly different job.
// `fault` is a kernel's name, or "norm_backward", "activation_backward" or "attention_backward".
// `applies` is asked at each launch of that kernel, on its thread: it may spare some ranks, count
// or throw. There is one of these at a time.
class WrongKernel {
 public:
  explicit WrongKernel(
      std::string fault, std::function<bool()> applies = [] { return true; })
      : fault_(std::move(fault)), applies_(std::move(applies)) {
    require(right_.run != nullptr && planted == nullptr, "cannot plant a wrong kernel here");
    planted = this;
    ops::kernels::cpu_entries() = {right_.parts, run, attend, multiply, right_.multiply_batch};
  }
  ~WrongKernel() {
    ops::kernels::cpu_entries() = right_;
    planted = nullptr;
  }
  WrongKernel(const WrongKernel&) = delete;
  WrongKernel& operator=(const WrongKernel&) = delete;

 private:
  static bool is(const char* fault) { return planted->fault_ == fault && planted->applies_(); }

  static void run(const ops::kernels::Job& given, const ops::kernels::Launch& how) {
    using namespace ops::kernels;
    Job job = given;
    Launch launch = how;
    if (auto* norm = std::get_if<AddNorm>(&job)) {
      const bool only_drops = norm->stream == nullptr;
      norm->epsilon += !only_drops && is("norm") ? 1 : 0;
      norm->dropout.mask.first_sample += only_drops && is("dropout") ? 1 : 0;
    } else if (auto* norm_backward = std::get_if<AddNormBackward>(&job)) {
      norm_backward->centred ^= is("norm_backward");
    } else if (auto* activate = std::get_if<Activate>(&job)) {
      activate->bias = is("activation") ? nullptr : activate->bias;
    } else if (auto* activate_backward = std::get_if<ActivateBackward>(&job)) {
      activate_backward->bias = is("activation_backward") ? nullptr : activate_backward->bias;
    } else if (auto* join = std::get_if<Join>(&job)) {
      join->parts[1] = is("join") ? join->parts[0] : join->parts[1];
    } else if (auto* rotate = std::get_if<Rotate>(&job)) {
      rotate->direction *= is("rope") ? -1 : 1;
    } else if (auto* exponentiate = std::get_if<Exponentiate>(&job)) {
      exponentiate->classes -= is("softmax") ? 2 : 0;
    } else if (auto* combine = std::get_if<Combine>(&job)) {
      combine->gates = is("permute") ? nullptr : combine->gates;
    } else if (!std::holds_alternative<CombineBackward>(job)) {
      // These work in place, and leave their last row as it was.
      launch.rows -= is(std::holds_alternative<Merge>(job) ? "merge" : "adamw") ? 1 : 0;
    }
    planted->right_.run(job, launch);
  }

  static void attend(const ops::kernels::Attention& given) {
    auto job = given;
    job.scale *= is(job.output_grad.data == nullptr ? "attention" : "attention_backward") ? 1.5 : 1;
    planted->right_.attend(job);
  }

  static void multiply(const ops::kernels::Matmul& given) {
    auto job = given;
    std::visit([](auto& typed) { typed.depth -= typed.depth > 2 && is("matmul") ? 2 : 0; }, job);
    planted->right_.multiply(job);
  }

  static inline const WrongKernel* planted = nullptr;

  std::string fault_;
  std::function<bool()> applies_;
  ops::kernels::Entries right_ = ops::kernels::cpu_entries();
};

#ifdef VITPAR_WRONG_KERNEL_LIBRARY
// The variables to put before a program's command line, so that its rank `rank` has such a kernel.
// The fault "device" makes the norm's launch throw as LibTorch does after a fault on a GPU.
inline std::string with_wrong_kernel(const std::string& fault, int rank = 0) {
  return concat("LD_PRELOAD=" VITPAR_WRONG_KERNEL_LIBRARY " WRONG_KERNEL=", fault,
                " WRONG_KERNEL_RANK=", rank, " ");
}
#endif

}  // namespace vitpar::test
