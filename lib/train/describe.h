#pragma once

#include "vitpar/train/trainer.h"

namespace vitpar::train {

// What a run prints as it starts. Every rank calls it.
std::string describe_run(Trainer& trainer);
std::string describe_pipeline(Trainer& trainer);

}  // namespace vitpar::train
