#pragma once

// Checks that the pipeline's ranks agree on what they send, since otherwise they would hang or
// abort in the back end. Both checks throw on all ranks, and wait for the device.

#include "vitpar/dist/group.h"
#include "vitpar/pipeline/model.h"
#include "vitpar/schedule/transfers.h"

namespace vitpar::pipeline {

void require_same_program(const schedule::Program& program, const dist::Group& pipeline);

// Requires that `model.inputs` declares the same tensors at both ends of each transfer.
void require_same_inputs(const schedule::Schedule& schedule, const Model& model,
                         const dist::Group& pipeline);

}  // namespace vitpar::pipeline
