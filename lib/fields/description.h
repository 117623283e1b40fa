#pragma once

// Says what files of fields hold, for `vitpar inspect` and `vitpar predict`.

#include <string>

#include "vitpar/core/error.h"
#include "vitpar/fields/series.h"

namespace vitpar::fields {

// A file is sound, but has no single variable to take by default.
class AmbiguousVariables : public InputError {
 public:
  using InputError::InputError;
};

bool has_named_variables(const std::string& path);

// Returns a line for each variable of the file, with its axes, type and units.
std::string describe_variables(const std::string& path);

// Returns lines on the records, and on each channel's values in a bounded sample.
std::string describe_series(const Series& series);

}  // namespace vitpar::fields
