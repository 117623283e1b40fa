#pragma once

// Checks the parameters that an optimizer is given, and sorts them into buckets.

#include <vector>

#include "vitpar/optim/gradients.h"

namespace vitpar::optim {

// Gives all copies of each parameter the first copy's values, and returns buckets that have no
// gradients yet. They start with the last parameter, which is roughly the order of backward. After
// the others come the shared ones, which are small, then the tied ones, and last those with only
// frozen parameters. With `overlap_weight_gather`, parameters that are in no block share no bucket
// with those that are.
std::vector<Bucket> lay_out(const NamedParameters& parameters, const dist::Mesh& mesh,
                            int64_t bucket_elements, int zero_stage, bool overlap_weight_gather);

// Throws unless some rank of the pipeline has a bucket to train.
void require_trainable(const std::vector<Bucket>& trained, const dist::Mesh& mesh);

}  // namespace vitpar::optim
