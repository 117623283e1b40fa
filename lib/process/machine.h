#pragma once

// What the programs ask of, and set in, their process. Library classes set none of it.

#include <csignal>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "vitpar/config/settings.h"
#include "vitpar/dist/world.h"

namespace vitpar::train {

int usable_cores();
// The cores that fall to one of this machine's ranks.
int share_of_cores(int local_ranks);

// For as long as this lives, these signals are noted instead of ending the process.
class StopSignals {
 public:
  explicit StopSignals(const std::vector<int>& numbers);
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  int received() const;  // the latest, or 0

 private:
  std::map<int, struct sigaction> outer_;
};

// The bytes that one of this machine's ranks may use: a GPU's own memory, or its share of what the
// machine, its control group and the process's limits allow.
double memory_for_rank(at::Device device, int64_t local_ranks);

// The most that this process has held so far: tensors on a GPU, or resident memory on the CPU.
int64_t peak_memory_bytes(at::Device device);

// Whether the run will be on NVIDIA's GPUs. A dry run plans for them, unless it is told otherwise.
bool runs_on_cuda(const config::Settings& settings);

// What follows the first "`key` :" in /proc/cpuinfo; empty if there is none.
std::string cpu_info(const std::string& key);

// Those of "fp64", "fp32", "tf32", "bf16" and "fp16" that the device has instructions to multiply.
std::vector<std::string> matrix_types(at::Device device);

// Turns on --deterministic-mode, if the run will be on a GPU. It must come before the first
// communicator: c10d reads the mode as it makes one, and only then keeps NCCL from adding in the
// switches, in no fixed order.
void prepare_determinism(const config::Settings& settings);

// Has cuBLAS add its partial sums in fp32, and use TF32 if the settings ask for that.
void prepare_gpu_matmuls(const config::Settings& settings);

// Sets the threads, the current device, its products and the allocator for training. Returns what
// the user should know.
std::vector<std::string> prepare_process(const config::Settings& settings, const dist::Job& job,
                                         at::Device device);

}  // namespace vitpar::train
