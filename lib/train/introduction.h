#pragma once

// The lines with which a job's output starts.

#include "vitpar/train/trainer.h"

namespace vitpar::train {

std::vector<std::string> introduce_job(const std::string& model_name, Trainer& trainer,
                                       const Estimate& needs, int ranks_per_node);

}  // namespace vitpar::train
