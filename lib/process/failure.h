#pragma once

// How a program ends after an error.

#include <exception>

#include "vitpar/config/settings.h"
#include "vitpar/dist/job.h"

namespace vitpar::train {

// In the job's store: that some rank has failed, and that the error has been printed.
inline constexpr const char* kFailureKey = "failure/seen";
inline constexpr const char* kStatusKey = "failure/status";

// Prints the error, unless another process of the job has printed one, and returns the exit status
// for it. Call it while this rank's connections are still open. It takes a few seconds at most.
int report_failure(const std::exception& error, const dist::Job& job = {});

// Says that this rank is alive, and whether it is waiting for the others.
void answer_roll_call(const dist::Job& job, bool is_waiting);

bool is_out_of_memory(const std::exception& error);

}  // namespace vitpar::train
