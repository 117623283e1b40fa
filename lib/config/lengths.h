#pragma once

// What the settings say of a run's course: its batch sizes, its length and its learning rate's.

#include "vitpar/config/resolve.h"

namespace vitpar::config {

// Throws an InputError if --step-batch-size-schedule is unreadable, or if --rampup-batch-size does
// not lead to the global batch in even steps.
void require_valid_batches(const Settings& s, const Resolved& r);

// Returns the largest size in --step-batch-size-schedule, or 0 if that is absent or unreadable.
int64_t largest_scheduled_batch(const Settings& s);

// Where a flag is wrong, which a rule reports, the schedule is constant.
BatchSchedule batch_schedule(const Settings& s, int64_t global_batch_size,
                             const Standing& standing = {});

// Fills in the lengths of the run and of the learning rate's phases, once `r` has its batches.
void derive_lengths(const Settings& s, Resolved& r);

}  // namespace vitpar::config
