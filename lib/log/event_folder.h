#pragma once

// Chooses where under --tensorboard-dir a job writes its events.

#include <filesystem>

#include "vitpar/log/records.h"

namespace vitpar::train {

// Returns the path for this job's event file. TensorBoard shows a folder as one curve, on which
// later files hide earlier ones. So the first run uses --tensorboard-dir itself, each other run
// uses a subfolder, and a job that resumes finds its run's folder. A run that branches off gets a
// copy of its history. Throws an InputError if the folder cannot be written.
std::filesystem::path place_event_file(const ReporterOptions& options);

}  // namespace vitpar::train
