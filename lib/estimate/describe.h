#pragma once

// What a run, real or dry, prints of its estimate as it starts.

#include <string>

#include "vitpar/estimate/estimate.h"

namespace vitpar::train {

// Returns "bf16", "fp16", "fp32" or "fp64".
std::string precision_name(at::ScalarType type);

// `samples` are those of an epoch, or 0 if that is unknown. `machine` follows the ranks.
std::string describe_run(const std::string& model_name, const config::Settings& settings,
                         const config::Resolved& resolved, const Estimate& needs, int64_t samples,
                         const std::string& machine = "");
std::string describe_pipeline(const Layout& layout, const Estimate& needs, double idle_share);
std::string describe_matrix_work(const std::string& optimizer, const Estimate& needs,
                                 int64_t ranks);
std::string describe_memory(const Memory& memory);
// Returns the table of --log-flops, with one row for the same module of all blocks.
std::string describe_modules(const nn::Inventory& model, int64_t global_batch_size);

}  // namespace vitpar::train
