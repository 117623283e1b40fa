#pragma once

// The part of `vitpar inspect` that is for fields.

#include "vitpar/config/settings.h"
#include "vitpar/fields/samples.h"

namespace vitpar::train {

// Returns whether --data-path names files of fields, or a folder that a task reads as fields.
bool inspects_fields(const config::Settings& settings);

// Prints what the files hold. With a --task, it also prints what a run would infer.
void print_fields(const config::Settings& settings);

// Returns the samples of a run with these flags, which need not describe a model.
fields::Samples samples_of_flags(const config::Settings& settings);

}  // namespace vitpar::train
