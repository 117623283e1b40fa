// Sets a process's threads, allocator and matmul modes, and reports what its machine has.

#include "machine.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#ifdef VITPAR_WITH_CUDA
#include <c10/cuda/CUDAException.h>
#endif

#include "tensor_heap.h"
#include "vitpar/dist/device.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

std::atomic<int> received_signal = 0;

bool machine_has_gpu() {
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored);
}

int fair_threads(const dist::Job& job) {
  // LibTorch's own count leaves out hyperthreads and honours OMP_NUM_THREADS.
  return std::min(share_of_cores(job.local_size), at::get_num_threads());
}

// The major number of an NVIDIA GPU's compute capability, and 0 for another maker's.
int cuda_generation([[maybe_unused]] at::Device device) {
  int major = 0;
#ifdef VITPAR_WITH_CUDA
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index()));
#endif
  return major;
}

int64_t status_bytes(std::string_view key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

// The least limit of this process's cgroup v2 and of those above it, as Slurm and containers set.
double control_group_bytes() {
  double least = INFINITY;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) {
      continue;
    }
    std::filesystem::path folder = "/sys/fs";
    for (const auto& step : "cgroup" / std::filesystem::path(line.substr(4))) {
      folder /= step;
      if (double bytes = 0; std::ifstream(folder / "memory.max") >> bytes) {  // or else "max"
        least = std::min(least, bytes);
      }
    }
  }
  return least;
}

bool asks_for_tf32(const config::Settings& settings) {
  return settings.tf32 && compute_type(settings) == at::kFloat;
}

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : at::get_num_threads();
}

int share_of_cores(int local_ranks) {
  // A launcher that pins its ranks has shared the cores out already.
  const int usable = usable_cores();
  const bool pinned = int64_t{usable} * local_ranks <= sysconf(_SC_NPROCESSORS_ONLN) &&
                      std::getenv(dist::kStoreFileVariable) == nullptr;
  return std::max(pinned ? usable : usable / local_ranks, 1);
}

StopSignals::StopSignals(const std::vector<int>& numbers) {
  struct sigaction action{};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = SA_RESTART;
  for (const int number : numbers) {
    sigaction(number, &action, &outer_[number]);
  }
}

StopSignals::~StopSignals() {
  for (const auto& [number, action] : outer_) {
    sigaction(number, &action, nullptr);
  }
}

int StopSignals::received() const { return received_signal; }

int64_t peak_memory_bytes(at::Device device) {
  if (!device.is_cpu()) {
    return at::accelerator::getDeviceStats(device.index()).allocated_bytes[0].peak;
  }
  // Not getrusage, which starts from the peak of the process that started this one.
  return status_bytes("VmHWM:");
}

double memory_for_rank(at::Device device, int64_t local_ranks) {
  auto bytes = static_cast<double>(dist::device_info(device).memory_bytes);
  if (!device.is_cpu()) {
    return bytes;
  }
  bytes = std::min(bytes, control_group_bytes()) / static_cast<double>(local_ranks);
  for (const auto& [resource, used] : {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      bytes = std::min(
          bytes, static_cast<double>(limit.rlim_cur) - static_cast<double>(status_bytes(used)));
    }
  }
  return std::max(bytes, 1.0);
}

bool runs_on_cuda(const config::Settings& settings) {
  return settings.device == "cuda" ||
         (settings.device == "auto" &&
          (settings.is_dry() || (dist::gpu_type() == c10::kCUDA && dist::gpu_count() > 0)));
}

std::string cpu_info(const std::string& key) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with(key) && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "";
}

std::vector<std::string> matrix_types(at::Device device) {
  if (!device.is_cpu()) {
    const int generation = cuda_generation(device);
    if (generation >= 8) {
      return {"fp64", "fp32", "tf32", "bf16", "fp16"};
    }
    if (generation > 0) {
      return {"fp64", "fp32", "fp16"};
    }
    return {"fp64", "fp32", "bf16", "fp16"};
  }
  // x86 lists its features under the first key, and Arm under the second.
  const std::string features = fmt::format(" {} {} ", cpu_info("flags"), cpu_info("Features"));
  const auto has = [&](const char* name) {
    return features.find(fmt::format(" {} ", name)) != std::string::npos;
  };
  std::vector<std::string> types{"fp64", "fp32"};
  if (has("avx512_bf16") || has("amx_bf16") || has("bf16")) {
    types.emplace_back("bf16");
  }
  if (has("avx512_fp16") || has("amx_fp16") || has("asimdhp")) {
    types.emplace_back("fp16");
  }
  return types;
}

void prepare_determinism(const config::Settings& settings) {
  // The CPU's kernels always repeat, and the mode would only fill every new tensor with NaN.
  if (settings.deterministic_mode && settings.device != "cpu" && dist::gpu_count() > 0) {
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  }
}

void prepare_gpu_matmuls(const config::Settings& settings) {
  // By default cuBLAS may cut a long sum, such as the head's over the vocabulary, and add the parts
  // in 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  at::globalContext().setAllowTF32CuBLAS(asks_for_tf32(settings));
}

std::vector<std::string> prepare_process(const config::Settings& settings, const dist::Job& job,
                                         at::Device device) {
  at::set_num_threads(static_cast<int>(settings.threads.value_or(fair_threads(job))));
  if (device.is_cpu()) {
    install_tensor_heap();
    // glibc would hand the kernels' large buffers back to the system, and every step would fault
    // their pages in again.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
  } else {
    at::accelerator::setDeviceIndex(device.index());
    prepare_gpu_matmuls(settings);
  }
  std::vector<std::string> notes;
  if (settings.device == "auto" && device.is_cpu() && machine_has_gpu()) {
    notes.push_back(
        fmt::format("this machine has a GPU, but {}; running on the CPU",
                    at::detail::getCUDAHooks().isBuilt()
                        ? "LibTorch cannot use it (see the driver and CUDA_VISIBLE_DEVICES)"
                        : "this build's LibTorch has no CUDA"));
  }
  // The list of idle settings has the cases that the settings alone decide.
  if (asks_for_tf32(settings) && (settings.device == "auto" || settings.device == "cuda") &&
      std::ranges::count(matrix_types(device), "tf32") == 0) {
    notes.emplace_back(
        "--tf32 has no effect on this device; it needs an NVIDIA GPU from Ampere on");
  }
  return notes;
}

}  // namespace vitpar::train
