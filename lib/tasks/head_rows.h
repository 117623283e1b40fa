#pragma once

// Which rows of a stored head a ViT keeps, and restoring weights of which only some rows are kept.

#include <functional>

#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// Returns the stored head's row for each class, as in `StoredRows`, or nothing if it fits as it is.
// A dense head and a regression's are kept whole or not at all.
std::optional<std::vector<int64_t>> head_rows(const train::Setup& setup);

// Row i of a weight becomes `values[rows[i]]`, or keeps its initial value if that is -1. With no
// rows at all, the whole weight stays as it is.
struct StoredRows {
  at::Tensor values;
  std::vector<int64_t> rows;
};

// Returns what becomes of the weight of this name, or nothing if it is read as it is stored.
using WeightAdapter = std::function<std::optional<StoredRows>(const std::string& name)>;

// Adapts the weights of a head of any kind. `rows` are as `head_rows` returns them.
std::optional<StoredRows> adapt_head(const checkpoint::Checkpoint& checkpoint,
                                     const std::string& name, const std::vector<int64_t>& rows);

// Every rank calls this. It calls `adapt` once for each weight of which it holds a part.
void restore_adapted(const checkpoint::Checkpoint& checkpoint, optim::Optimizer& optimizer,
                     const WeightAdapter& adapt);

}  // namespace vitpar::tasks
