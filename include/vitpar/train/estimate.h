#pragma once

#include <optional>
#include <string>
#include <vector>

#include "vitpar/config/resolve.h"
#include "vitpar/models/modules.h"
#include "vitpar/schedule/schedule.h"

namespace vitpar::train {

// A rank's peak of tensor memory, in bytes.
struct Memory {
  double weights = 0;  // in the compute type
  double gradients = 0;
  double optimizer = 0;    // the moments and, in 16 bits, the master weights
  double activations = 0;  // what backward needs
  double working = 0;      // what lives for an operation or two

  double total() const { return weights + gradients + optimizer + activations + working; }
};

// What a run needs, from its settings alone.
struct Estimate {
  std::vector<models::Module> modules;
  double parameters = 0;
  int64_t tokens = 0;           // of a sample
  double flops = 0;             // of an iteration
  std::vector<int64_t> layers;  // by stage
  double idle_share = 0;        // simulated
  std::vector<Memory> memory;   // by pipeline rank

  const Memory& most_memory() const {
    return *std::ranges::max_element(memory, {}, &Memory::total);
  }
};

// The settings must hold the data's sizes, as `Input::settings` do. Without a schedule, this plans
// the one that they ask for.
Estimate estimate(const config::Settings& settings, const config::Resolved& resolved,
                  const schedule::Schedule* planned = nullptr);

// What advice depends on besides the settings; 0 where it is not known.
struct Circumstances {
  int64_t ranks_per_node = 0;
  double device_bytes = 0;  // for each rank
  int64_t epoch_size = 0;
};

// A line for each thing that will run, but probably not as the user would like.
std::vector<std::string> advise(const config::Settings& settings, const config::Resolved& resolved,
                                const Estimate& needs, const Circumstances& circumstances);

}  // namespace vitpar::train
