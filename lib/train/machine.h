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

// The most that this process has held so far: tensors on a GPU, or resident memory on the CPU.
int64_t peak_memory_bytes(at::Device device);

// Sets the threads, the current device, determinism and the allocator for training. Returns what
// the user should know.
std::vector<std::string> prepare_process(const config::Settings& settings, const dist::Job& job,
                                         at::Device device);

}  // namespace vitpar::train
