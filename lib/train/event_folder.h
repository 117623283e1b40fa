#pragma once

#include <filesystem>

#include "vitpar/train/report.h"

namespace vitpar::train {

// The path for this job's file of events. TensorBoard shows a folder as one curve, on which later
// files hide earlier ones. So the first run has --tensorboard-dir itself, each other one a folder
// in it, and a job that resumes finds its run's. A run that branches off gets a copy of its
// history. Throws an InputError if that fails.
std::filesystem::path place_event_file(const ReporterOptions& options);

}  // namespace vitpar::train
