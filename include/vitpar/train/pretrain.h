#pragma once

#include <string>
#include <vector>

#include "vitpar/config/settings.h"
#include "vitpar/dist/world.h"

namespace vitpar::train {

// The whole run on one rank of `world`: training, evaluation and, on rank 0, the output, which
// starts with `notes`.
void pretrain(const config::Settings& settings, const dist::World& world,
              const std::vector<std::string>& notes = {});

}  // namespace vitpar::train
