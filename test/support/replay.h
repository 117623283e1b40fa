#pragma once

#include <string>
#include <vector>

#include "vitpar/dist/operation.h"

namespace vitpar::test {

// The operations that each rank of a job issued, in order.
using Trace = std::vector<std::vector<dist::Operation>>;

// Replays a trace under NCCL's strictest rules, which Gloo does not enforce. Each rank has one
// queue for all its communicators. A collective completes when it heads every member's queue, with
// matching sizes. A transfer completes when it is in the exchanges that head both ranks' queues.
//
// Returns what is stuck, or nothing if every queue drains.
std::string replay(Trace trace);

}  // namespace vitpar::test
