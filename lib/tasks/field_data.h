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

// Returns whether --data-path names files of fields, or folders of them, and no arrays by split.
bool names_field_files(const config::Settings& settings);

// Returns the records of each split. It fills in the variables that it has found, adds notes, and
// gives the checkpoints the inputs' traits.
std::array<fields::SplitRecords, 3> open_field_splits(train::Setup& setup);

// Refuses inputs on which the checkpoint's model would go wrong, and warns of other differences
// from its train data. Returns a forecast's time step in the inputs' units, or 0 if it is unknown.
double check_like_train_data(train::Setup& setup, const fields::Source& inputs,
                             bool needs_time_step);

// Opens the run's samples, and fills in the settings that they decide.
fields::Samples open_samples(train::Setup& setup);

// Whether the run starts from a checkpoint whose own data were files of fields.
bool has_trained_on_files(const train::Start& start);

}  // namespace vitpar::tasks
