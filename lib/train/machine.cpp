#include "machine.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tensor_heap.h"

namespace vitpar::train {
namespace {

std::atomic<int> received_signal = 0;

bool machine_has_gpu() {
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored);
}

int fair_threads(const dist::Job& job) {
  // A launcher that pins its ranks has shared the cores out already.
  const int usable = usable_cores();
  const bool pinned = int64_t{usable} * job.local_size <= sysconf(_SC_NPROCESSORS_ONLN) &&
                      std::getenv(dist::kStoreFileVariable) == nullptr;
  const int share = std::max(pinned ? usable : usable / job.local_size, 1);
  // LibTorch's own count leaves out hyperthreads and honours OMP_NUM_THREADS.
  return std::min(share, at::get_num_threads());
}

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : at::get_num_threads();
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
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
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
    if (settings.deterministic_mode) {
      setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
      at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    }
  }
  if (settings.device == "auto" && device.is_cpu() && machine_has_gpu()) {
    return {concat("this machine has a GPU, but ",
                   at::detail::getCUDAHooks().isBuilt()
                       ? "LibTorch cannot use it (see the driver and CUDA_VISIBLE_DEVICES)"
                       : "this build's LibTorch has no CUDA",
                   "; training on the CPU")};
  }
  return {};
}

}  // namespace vitpar::train
