#pragma once

// The parts of pretrain_vit's recipe, each of which has a source file of its own.

#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// Returns whether the run's data are read as fields, and not as pictures.
bool reads_fields(const config::Settings& settings);
// Refuses a --split that the data cannot use, and gives files of fields their default.
void choose_split(const train::Start& start, config::Settings& s);
// These two open the data, and fill in the settings that the data decide.
std::shared_ptr<const train::Dataset> open_images(train::Setup& setup);
std::shared_ptr<const train::Dataset> open_fields(train::Setup& setup);
// Returns the names of the target's channels, or none if the data give them no names.
std::vector<std::string> target_names(const train::Setup& setup);

// For a new run or an evaluation that starts from a checkpoint. The first notes or refuses what
// does not carry over, once the data are open.
void check_pretrained(train::Setup& setup);
void load_pretrained(const train::Setup& setup, const train::Task& task,
                     optim::Optimizer& optimizer);

// Returns what writes --predictions-file, or null.
std::unique_ptr<train::Epilogue> vit_epilogue(train::Trainer& trainer);
// Draws --eval-pictures samples of a task that predicts patches.
std::vector<train::PictureRecord> vit_pictures(train::Trainer& trainer, data::Split split);

}  // namespace vitpar::tasks
