#pragma once

// Checks that a schedule and its transfers are complete and free of deadlocks.

#include <optional>

#include "vitpar/schedule/transfers.h"

namespace vitpar::schedule {

// Throws an InputError that names the schedule's first fault. Every pass must appear once, on its
// stage's rank (an evaluation schedule has only the forward passes). Each stage must run each kind
// of pass in microbatch order, the dependencies must allow the order, and no rank may exceed the
// memory limit.
void validate(const Schedule& schedule, const Costs& costs = {},
              std::optional<double> memory_limit = {});

// Validates the schedule and its placed transfers: each transfer is posted once, between the right
// passes, and all of them complete under NCCL's rules.
void validate(const Schedule& schedule, const Program& program);

}  // namespace vitpar::schedule
