#pragma once

// Says what files of fields hold, for `vitpar inspect`.

#include <string>

#include "vitpar/fields/series.h"

namespace vitpar::fields {

// Returns a line for each variable of the file, with its axes, type and units.
std::string describe_variables(const std::string& path);

// Returns lines on the records, and on each channel's values in a bounded sample.
std::string describe_series(const Series& series);

}  // namespace vitpar::fields
