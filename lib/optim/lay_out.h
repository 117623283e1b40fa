#pragma once

#include <vector>

#include "vitpar/optim/gradients.h"

namespace vitpar::optim {

// Checks the parameters and gives all copies of each the first's values. Returns buckets, still
// without gradients, of the trainable ones, each once and last first: that is roughly the order of
// backward. After the others come the shared ones, which are small, and then the tied ones. With
// `overlap_weight_gather`, parameters that are in no block share no bucket with those that are.
std::vector<Bucket> lay_out(const NamedParameters& parameters, const dist::Mesh& mesh,
                            int64_t bucket_elements, int zero_stage, bool overlap_weight_gather);

}  // namespace vitpar::optim
