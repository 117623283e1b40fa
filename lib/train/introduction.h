#pragma once

#include "vitpar/train/estimate.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {

// The lines with which a job's output starts.
std::vector<std::string> introduce_job(Trainer& trainer, const Estimate& needs, int ranks_per_node);

}  // namespace vitpar::train
