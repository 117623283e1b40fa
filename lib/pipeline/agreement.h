#pragma once

// Ranks that disagree on what they send would hang, or abort in the back end. These two throw on
// all of them instead, and wait for the device.

#include "vitpar/dist/group.h"
#include "vitpar/pipeline/model.h"
#include "vitpar/schedule/transfers.h"

namespace vitpar::pipeline {

void require_same_program(const schedule::Program& program, const dist::Group& pipeline);

// That `model.inputs` says the same at both ends of each transfer.
void require_same_inputs(const schedule::Schedule& schedule, const Model& model,
                         const dist::Group& pipeline);

}  // namespace vitpar::pipeline
