#pragma once

// Finds the series that a run's settings name: in files, in a folder of arrays, or as noise.

#include <array>
#include <string>
#include <vector>

#include "vitpar/config/settings.h"
#include "vitpar/fields/samples.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// Returns whether the folder has SPLIT_images.npy of another type than unsigned bytes.
bool has_raw_arrays(const std::string& folder);

// Returns the folder's SPLIT_targets.npy; none if the path is no folder.
std::vector<std::string> target_arrays(const std::string& folder);

// Returns the records of each split. It fills in the variables that it has found, and adds notes.
std::array<fields::SplitRecords, 3> open_field_splits(config::Settings& settings,
                                                      std::vector<std::string>& notes);

// Opens the run's samples, and fills in the settings that they decide.
fields::Samples open_samples(train::Setup& setup);

}  // namespace vitpar::tasks
