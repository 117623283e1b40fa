#pragma once

// What a run needs in FLOPs and memory, from its model's inventory and its layout.

#include <algorithm>
#include <string>
#include <vector>

#include "vitpar/hardware/hardware.h"
#include "vitpar/nn/costs.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {

// A rank's peak of tensor memory, in bytes.
struct Memory {
  double weights = 0;  // in the compute type
  double gradients = 0;
  double optimizer = 0;    // the update rule's state and, in 16 bits, the master weights
  double activations = 0;  // what backward needs
  double working = 0;      // what lives for an operation or two

  double total() const { return weights + gradients + optimizer + activations + working; }
};

// The work of a `optim::MatrixRule`, such as Muon, in one iteration.
struct MatrixWork {
  int64_t matrices = 0;
  double flops = 0;          // of the whole job
  double busiest_flops = 0;  // of the rank that has the most
};

struct Estimate {
  double parameters = 0;
  int64_t tokens = 0;            // of a sample
  double flops = 0;              // of an iteration
  std::vector<int64_t> layers;   // by stage
  double idle_share = 0;         // simulated
  std::vector<Memory> memory;    // by pipeline rank
  MatrixWork matrix_work;        // which `flops` leaves out
  double active_parameters = 0;  // those that one token uses

  const Memory& most_memory() const {
    return *std::ranges::max_element(memory, {}, &Memory::total);
  }
};

// Returns how the layout cuts the model into pipeline stages.
nn::Stages stages_of(const nn::Inventory& model, const Layout& layout);

// Returns what the pipeline's planner is asked for.
schedule::Request schedule_request(const nn::Inventory& model, const RunOptions& run);

struct EstimateOptions {
  const optim::UpdateRule* rule = nullptr;  // default: AdamW
  std::string backend = "gloo";  // as `dist::Group::backend` names it; it sizes the buckets
  const schedule::Schedule* schedule = nullptr;  // default: the one that the layout asks for
};

Estimate estimate(const nn::Inventory& model, const RunOptions& run,
                  const EstimateOptions& options = {});

// Returns a line for each thing that will run, but probably not as the user would like. Of the
// hardware it reads only the ranks per node and the memory, which may be 0 if they are not known.
std::vector<std::string> advise(const config::Settings& settings, const config::Resolved& resolved,
                                const nn::Inventory& model, const Estimate& needs,
                                const Hardware& hardware);

// Returns a sentence on the settings that would lower a run's memory.
std::string memory_advice(const config::Settings& settings);

}  // namespace vitpar::train
