#pragma once

// The peak memory of each pipeline rank.

#include "parts.h"

namespace vitpar::train {

// Returns the bytes of the largest bucket of gradients.
double bucket_bytes(const RankParameters& held, const RunOptions& run, std::string_view backend);

// `activations` are the most bytes that the rank's schedule holds, for microbatches of one sample.
// `block_bytes` is `nn::Costs::working_bytes`. This leaves out the update of whole matrices.
Memory rank_memory(const RankParameters& held, const nn::Inventory& model, const RunOptions& run,
                   std::string_view backend, double activations, double block_bytes);

// Returns the work of a rule that updates whole matrices, and adds what it needs to each pipeline
// rank's `memory`. For any other rule it does nothing.
MatrixWork add_matrix_work(const ModelParts& parts, const nn::Stages& stages,
                           const optim::UpdateRule& rule, const RunOptions& run,
                           std::vector<Memory>& memory);

}  // namespace vitpar::train
