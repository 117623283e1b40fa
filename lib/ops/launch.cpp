#include "launch.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/record_function.h>

#ifdef VITPAR_USE_CUDA_KERNELS
#include <c10/cuda/CUDAGuard.h>
#endif

#include "vitpar/core/error.h"

namespace vitpar::ops {
namespace {

struct CpuKernels {
  void (*run)(const kernels::Job&, const kernels::Launch&) = nullptr;
  void (*attend)(const kernels::Attention&) = nullptr;
  void (*multiply)(const kernels::Product&) = nullptr;
};

// ATen's choice, which ATEN_CPU_CAPABILITY can lower.
const CpuKernels& cpu_kernels() {
  static const CpuKernels kChosen = []() -> CpuKernels {
#ifdef __x86_64__
    if (at::get_cpu_capability() == "AVX512") {
      return {kernels::avx512::run, kernels::avx512::attend, kernels::avx512::multiply};
    }
    if (at::get_cpu_capability() == "AVX2") {
      return {kernels::avx2::run, kernels::avx2::attend, kernels::avx2::multiply};
    }
#endif
    return {};
  }();
  return kChosen;
}

#ifdef VITPAR_USE_CUDA_KERNELS
constexpr bool kHasCudaKernels = true;

void run_on_gpu(const kernels::Job& job, const kernels::Launch& launch, at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  if (const char* failure =
          kernels::cuda::run(job, launch, c10::cuda::getCurrentCUDAStream().stream())) {
    throw Error(concat("a CUDA kernel did not start: ", failure));
  }
}
#else
constexpr bool kHasCudaKernels = false;

void run_on_gpu(const kernels::Job& /*job*/, const kernels::Launch& /*launch*/, at::Device device) {
  throw Error(concat("this build has no kernels for ", device));
}
#endif

}  // namespace

bool has_kernels(c10::Device device, c10::ScalarType type) {
  return (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         (device.is_cpu() ? cpu_kernels().run != nullptr : device.is_cuda() && kHasCudaKernels);
}

namespace kernels {

bool take(const at::Tensor& first, std::initializer_list<at::Tensor> others) {
  return has_kernels(first.device(), first.scalar_type()) && first.numel() > 0 &&
         std::ranges::all_of(others, [&](const at::Tensor& other) {
           return !other.defined() ||
                  (other.dtype() == first.dtype() && other.device() == first.device());
         });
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
  constexpr std::array kNames{"vitpar::add_and_norm", "vitpar::add_and_norm_backward",
                              "vitpar::activate",     "vitpar::activate_backward",
                              "vitpar::rotate",       "vitpar::exponentiate",
                              "vitpar::merge",        "vitpar::adamw"};
  static_assert(kNames.size() == std::variant_size_v<Job>);
  RECORD_FUNCTION(kNames[job.index()], c10::ArrayRef<const c10::IValue>());
  // A CPU's part sums at most 256 rows in a row, which keeps fp32's rounding small. A GPU has a
  // block for each row, unless there are sums to add up afterwards.
  const int64_t threads = std::clamp<int64_t>(rows * width / 8192, 1, at::get_num_threads());
  const int64_t on_cpu = sum_count > 0 ? round_up(ceil_div(rows, 256), threads) : threads;
  const int64_t on_gpu = sum_count > 0 ? 1024 : 1 << 20;
  Launch how{type_of(like), rows, std::min(rows, like.is_cpu() ? on_cpu : on_gpu), width,
             sum_count};
  at::Tensor sums;
  if (sum_count > 0) {
    sums = at::empty({how.parts, sum_count}, like.options().dtype(at::kFloat));
    how.sums = sums.data_ptr<float>();
  }
  like.is_cpu() ? cpu_kernels().run(job, how) : run_on_gpu(job, how, like.device());
  return sums.defined() ? sums.sum(0) : sums;
}

void attend(const Attention& job) {
  RECORD_FUNCTION("vitpar::attention", c10::ArrayRef<const c10::IValue>());
  cpu_kernels().attend(job);
}

void multiply(const Product& job) {
  RECORD_FUNCTION("vitpar::product", c10::ArrayRef<const c10::IValue>());
  cpu_kernels().multiply(job);
}

}  // namespace kernels
}  // namespace vitpar::ops
