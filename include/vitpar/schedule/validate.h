#pragma once

#include <optional>

#include "vitpar/schedule/transfers.h"

namespace vitpar::schedule {

// Throws an InputError that names the first fault. Every pass must come once and on its stage's
// rank (or every forward and nothing else), each stage must take each kind of pass in microbatch
// order, the dependencies must allow the order, and no rank may exceed the memory limit.
void validate(const Schedule& schedule, const Costs& costs = {},
              std::optional<double> memory_limit = {});

// The same for the placed transfers: each is made once, between the right passes, and all complete
// under NCCL's rules.
void validate(const Schedule& schedule, const Program& program);

}  // namespace vitpar::schedule
