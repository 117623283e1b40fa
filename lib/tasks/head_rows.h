#pragma once

// Which rows of a stored head a ViT keeps for its own classes.

#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// Returns the rows for `restore_for_classes`, or nothing if the stored head fits as it is.
std::optional<std::vector<int64_t>> head_rows(const train::Setup& setup);

}  // namespace vitpar::tasks
