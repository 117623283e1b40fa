// Compares each kernel with its fp64 reference, and switches off those that fail on any rank.

#include "vitpar/fused/check.h"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "cases.h"
#include "dist/texts.h"
#include "kernels/launch.h"
#include "vitpar/dist/device.h"

namespace vitpar::fused {
namespace {

constexpr auto kKernelCount = static_cast<int64_t>(ops::kKernelNames.size());

// For the 16-bit types, the tolerance is four units in the last place of the largest value.
double tolerance_in(at::ScalarType type) {
  if (type == at::kFloat) {
    return 1e-5;
  }
  return type == at::kHalf ? 0x1p-8 : 0x1p-5;
}

// Uses the largest difference, since a norm would let a few wrong elements hide in the rounding of
// the others.
double error_of(const at::Tensor& actual, const at::Tensor& expected) {
  const auto truth = expected.to(at::kDouble);
  const auto distance = actual.cpu().to(at::kDouble).sub(truth).abs_().max().item<double>();
  const double error = distance == 0 ? 0 : distance / truth.abs().max().item<double>();
  return std::isnan(error) ? INFINITY : error;
}

// The reference runs on the host, so that a GPU loads none of LibTorch's kernels for its sake.
double error_of(const Tensors& actual, Tensors (*run)(Inputs&)) {
  Inputs inputs(at::kCPU, at::kDouble);
  const Tensors expected = run(inputs);
  double error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error = std::max(error, error_of(actual.at(i), expected[i]));
  }
  return error;
}

// Returns nothing if the operation does not use our kernel for this device and type.
std::optional<KernelCheck> check_case(const Case& which, at::Device device, at::ScalarType type) {
  KernelCheck check{.kernel = which.kernel,
                    .name = std::string(ops::kKernelNames[static_cast<size_t>(which.kernel)]),
                    .tolerance = tolerance_in(which.is_fp32 ? at::kFloat : type)};
  Tensors actual;
  try {
    try {
      ops::kernels::Trial trial(which.kernel);
      Inputs inputs(device, type);
      actual = which.run(inputs);
      if (!trial.was_taken) {
        return std::nullopt;
      }
    } catch (const ops::kernels::LaunchError& error) {
      check.problem = error.cause;
    }
    // A fault inside a kernel shows only here, or as the next launch's refusal.
    dist::wait_for_stream(device);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    const std::string cause = error.what_without_backtrace();
    throw Error(
        fmt::format("{} failed during the check of the {} kernel: {}; --kernels reference runs "
                    "without our kernels",
                    fmt::streamed(device), check.name, cause.substr(0, cause.find('\n'))));
  } catch (const Error& error) {
    check.problem = error.what();  // the optimizer, for one, refuses a norm that is not finite
  }
  check.error = check.problem.empty() ? error_of(actual, which.run) : INFINITY;
  return check;
}

// Says what is wrong with this rank's first kernel that failed.
std::string first_fault(const std::vector<KernelCheck>& checks) {
  const auto check = std::ranges::find(checks, false, &KernelCheck::passed);
  if (check == checks.end()) {
    return "the device has none";
  }
  return check->problem.empty() ? fmt::format("{} is off by {:.2g} where {:.2g} is allowed",
                                              check->name, check->error, check->tolerance)
                                : fmt::format("{} did not run: {}", check->name, check->problem);
}

void set_all_enabled(bool enabled) {
  for (int64_t i = 0; i < kKernelCount; ++i) {
    ops::set_kernel_enabled(static_cast<ops::Kernel>(i), enabled);
  }
}

std::string keep_those_that_pass(const dist::Group& ranks, at::ScalarType type) {
  const auto checks = check_kernels(ranks.device(), type);
  // For each kernel, the lowest rank on which it failed, counted from the end; and last, whether
  // any rank has kernels. A rank that has none fails them all, since the ranks must build one
  // model.
  const int64_t mark = ranks.size() - ranks.rank();
  std::vector<int64_t> marks(kKernelCount, checks.empty() ? mark : 0);
  for (const KernelCheck& check : checks) {
    marks[static_cast<size_t>(check.kernel)] = check.passed() ? 0 : mark;
  }
  marks.push_back(checks.empty() ? 0 : 1);
  ranks.all_reduce(at::from_blob(marks.data(), {std::ssize(marks)}, at::kLong), dist::Reduce::max)
      .wait();

  const bool has_any = marks.back() > 0;
  marks.pop_back();
  std::vector<std::string_view> failed;
  for (int64_t i = 0; i < kKernelCount; ++i) {
    const bool fails = has_any && marks[i] > 0;
    ops::set_kernel_enabled(static_cast<ops::Kernel>(i), !fails);
    if (fails) {
      failed.push_back(ops::kKernelNames[i]);
    }
  }
  if (failed.empty()) {
    return {};
  }
  const auto first = static_cast<int>(ranks.size() - std::ranges::max(marks));
  return fmt::format("the reference replaces our kernel for {}{}{}", c10::Join(", ", failed),
                     ranks.size() > 1 ? fmt::format(" on all ranks; on rank {}, ", first) : "; ",
                     dist::broadcast_text(ranks, first_fault(checks), first));
}

}  // namespace

std::vector<KernelCheck> check_kernels(at::Device device, at::ScalarType type) {
  const c10::DeviceGuard on_device(device);
  const c10::InferenceMode with_gradients(false);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::vector<KernelCheck> checks;
  for (const Case& which : cases()) {
    if (!ops::kernels::is_built_for(which.kernel, device, type)) {
      continue;
    }
    if (const auto check = check_case(which, on_device.current_device(), type)) {
      checks.push_back(*check);
    }
  }
  return checks;
}

KernelCheck check_attention(at::Device device, at::ScalarType type) {
  const c10::DeviceGuard on_device(device);
  const c10::InferenceMode with_gradients(false);
  Inputs inputs(on_device.current_device(), type);
  // A GPU's fp32 attention builds each matmul from several in TF32, and keeps fewer bits.
  return {.kernel = ops::Kernel::attention,
          .name = "attend",
          .error = error_of(run_attend(inputs), run_attend),
          .tolerance = std::max(tolerance_in(type), device.is_cpu() ? 0 : 1e-4)};
}

std::string choose_kernels(const dist::Group& ranks, at::ScalarType type, Kernels choice) {
  if (choice == Kernels::checked) {
    return keep_those_that_pass(ranks, type);
  }
  require(choice == Kernels::reference || type != at::kDouble,
          "--kernels fused: there are no kernels for fp64; use auto or reference");
  set_all_enabled(choice == Kernels::fused);
  require(choice == Kernels::reference || ops::has_kernels(ranks.device(), type),
          "--kernels fused: this build has no kernels for ", type, " on ", ranks.device(),
          "; use auto or reference");
  return {};
}

}  // namespace vitpar::fused
