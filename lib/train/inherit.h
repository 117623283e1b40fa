#pragma once

// Which of a checkpoint's settings a run takes over when it resumes, fine-tunes or evaluates.

#include <string>
#include <vector>

#include "vitpar/train/start.h"

namespace vitpar::train {

// Fills those in. Returns a line for each that was given another value, and may not be.
std::vector<std::string> inherit(config::Settings& settings, const checkpoint::Info& info,
                                 bool resumes);

// Adds a note for each that a resumed run or an evaluation has changed, and may.
void note_changes(Start& start);

}  // namespace vitpar::train
