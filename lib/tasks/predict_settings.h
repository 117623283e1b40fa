#pragma once

// From the settings of `vitpar predict` to those of the trainer that runs its model.

#include "vitpar/config/settings.h"

namespace vitpar::tasks {

// Returns the settings of an evaluation of --load, with the input's files as its --data-path.
// Throws for a flag or a model that prediction has no use for.
config::Settings predicting_settings(const config::Settings& given);

}  // namespace vitpar::tasks
