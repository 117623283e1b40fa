// The kernel switches, the choice of an instruction set, and the dispatch of each launch.

#include "launch.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include <atomic>
#include <utility>

#ifdef VITPAR_USE_CUDA_KERNELS
#include <c10/cuda/CUDAGuard.h>

#include "vitpar/dist/device.h"
#endif

#include "entries.h"

namespace vitpar::ops {
namespace {

std::array<std::atomic<bool>, kKernelNames.size()> is_switched_off;
thread_local kernels::Trial* current_trial = nullptr;

// On the CPU a part sums at most 256 rows, which keeps fp32's rounding error small.
int64_t parts_on_cpu(const kernels::Job& /*job*/, const kernels::Launch& launch) {
  const int64_t threads =
      std::clamp<int64_t>(launch.rows * launch.width / 8192, 1, at::get_num_threads());
  return launch.sum_count > 0 ? round_up(ceil_div(launch.rows, 256), threads) : threads;
}

#ifdef VITPAR_USE_CUDA_KERNELS
void run_on_gpu(const kernels::Job& job, const kernels::Launch& launch) {
  if (const char* failure =
          kernels::cuda::run(job, launch, c10::cuda::getCurrentCUDAStream().stream())) {
    throw kernels::LaunchError(failure);
  }
}

constexpr kernels::Entries kCudaEntries{kernels::cuda::parts, run_on_gpu};

// Whether the driver can load our code for this GPU. The answer is cached for each GPU.
bool has_code_for(c10::Device device) {
  static const int kCount = dist::gpu_count();
  static std::vector<std::atomic<std::optional<bool>>> answers(kCount);
  if (kCount == 0 || device.index() >= kCount) {
    return false;
  }
  const c10::DeviceIndex index = device.has_index() ? device.index() : c10::cuda::current_device();
  if (!answers[index].load()) {
    const c10::cuda::CUDAGuard guard(index);
    answers[index] = kernels::cuda::loads();
  }
  return *answers[index].load();
}
#else
constexpr kernels::Entries kCudaEntries;
bool has_code_for(c10::Device /*device*/) { return false; }
#endif

const kernels::Entries& entries_of(c10::Device device) {
  return device.is_cpu() ? kernels::cpu_entries() : kCudaEntries;
}

bool runs_on(Kernel kernel, c10::Device device, c10::ScalarType type) {
  return kernels::is_built_for(kernel, device, type) && is_kernel_enabled(kernel) &&
         (device.is_cpu() || has_code_for(device));
}

}  // namespace

bool has_kernels(c10::Device device, c10::ScalarType type) {
  for (size_t i = 0; i < kKernelNames.size(); ++i) {
    if (runs_on(static_cast<Kernel>(i), device, type)) {
      return true;
    }
  }
  return false;
}

void set_kernel_enabled(Kernel kernel, bool enabled) {
  is_switched_off.at(static_cast<size_t>(kernel)) = !enabled;
}

bool is_kernel_enabled(Kernel kernel) { return !is_switched_off.at(static_cast<size_t>(kernel)); }

namespace kernels {

// The instruction set is ATen's choice, which ATEN_CPU_CAPABILITY can lower.
Entries& cpu_entries() {
  static Entries chosen = []() -> Entries {
#ifdef __x86_64__
    if (at::get_cpu_capability() == "AVX512") {
      return {parts_on_cpu,           avx512::run,     avx512::attend,       avx512::multiply,
              avx512::multiply_batch, avx512::project, avx512::attend_cached};
    }
    if (at::get_cpu_capability() == "AVX2") {
      return {parts_on_cpu,         avx2::run,     avx2::attend,       avx2::multiply,
              avx2::multiply_batch, avx2::project, avx2::attend_cached};
    }
#endif
    return {parts_on_cpu};
  }();
  return chosen;
}

bool is_built_for(Kernel kernel, c10::Device device, c10::ScalarType type) {
  const Entries& entries = entries_of(device);
  return (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         (device.is_cpu() || device.is_cuda()) && entries.run != nullptr &&
         (kernel != Kernel::attention || entries.attend != nullptr) &&
         (kernel != Kernel::matmul || entries.multiply != nullptr);
}

Trial::Trial(Kernel tried) : kernel(tried) { current_trial = this; }
Trial::~Trial() { current_trial = nullptr; }

bool has_kernel(Kernel kernel, const at::Tensor& first, std::initializer_list<at::Tensor> others) {
  const bool fits = first.numel() > 0 && std::ranges::all_of(others, [&](const at::Tensor& other) {
                      return !other.defined() ||
                             (other.dtype() == first.dtype() && other.device() == first.device());
                    });
  if (current_trial == nullptr) {
    return fits && runs_on(kernel, first.device(), first.scalar_type());
  }
  const bool taken = fits && kernel == current_trial->kernel &&
                     is_built_for(kernel, first.device(), first.scalar_type());
  current_trial->was_taken |= taken;
  return taken;
}

Type type_of(const at::Tensor& x) {
  const Type narrow = x.scalar_type() == at::kBFloat16 ? Type::bf16 : Type::fp16;
  return x.scalar_type() == at::kFloat ? Type::fp32 : narrow;
}

Mask mask_of(const Random& random, double probability, int64_t first_sample) {
  return {random, static_cast<uint32_t>(std::llround(probability * 65536)),
          static_cast<float>(1 / (1 - probability)), first_sample};
}

at::Tensor launch(const Job& job, const at::Tensor& like, int64_t rows, int64_t width,
                  int64_t sum_count) {
  constexpr std::array kNames{"vitpar::add_and_norm",
                              "vitpar::add_and_norm_backward",
                              "vitpar::activate",
                              "vitpar::activate_backward",
                              "vitpar::join",
                              "vitpar::rotate",
                              "vitpar::exponentiate",
                              "vitpar::merge",
                              "vitpar::adamw",
                              "vitpar::combine",
                              "vitpar::combine_backward"};
  static_assert(kNames.size() == std::variant_size_v<Job>);
  RECORD_FUNCTION(kNames[job.index()], c10::ArrayRef<const c10::IValue>());
  const c10::DeviceGuard on_device(like.device());
  const Entries& entries = entries_of(like.device());
  Launch how{.type = type_of(like), .rows = rows, .width = width, .sum_count = sum_count};
  how.parts = std::min(rows, entries.parts(job, how));
  at::Tensor sums;
  if (sum_count > 0) {
    sums = at::empty({how.parts, sum_count}, like.options().dtype(at::kFloat));
    how.sums = sums.data_ptr<float>();
  }
  entries.run(job, how);
  return sums.defined() ? sums.sum(0) : sums;
}

void attend(const Attention& job) {
  RECORD_FUNCTION("vitpar::attention", c10::ArrayRef<const c10::IValue>());
  cpu_entries().attend(job);
}

void multiply(const Matmul& job) {
  RECORD_FUNCTION("vitpar::matmul", c10::ArrayRef<const c10::IValue>());
  cpu_entries().multiply(job);
}

void multiply_batch(const BatchedMatmul& job) {
  RECORD_FUNCTION("vitpar::matmul", c10::ArrayRef<const c10::IValue>());
  cpu_entries().multiply_batch(job);
}

bool has_decoding_kernels() { return cpu_entries().project != nullptr; }

void project(const Projection& job) {
  RECORD_FUNCTION("vitpar::matmul", c10::ArrayRef<const c10::IValue>());
  cpu_entries().project(job);
}

void attend_cached(const CachedAttention& job) {
  RECORD_FUNCTION("vitpar::attention", c10::ArrayRef<const c10::IValue>());
  cpu_entries().attend_cached(job);
}

}  // namespace kernels
}  // namespace vitpar::ops
