#pragma once

#include <exception>

#include "vitpar/dist/job.h"

namespace vitpar::train {

// Prints the error, unless another process of the job has printed one, and returns the exit status
// for it. Call it while this rank's connections are still open.
int report_failure(const std::exception& error, const dist::Job& job = {});

}  // namespace vitpar::train
