#pragma once

// What a variable's axes mean, as a letter each: t for records, c for channels, and z, y and x.

#include <string>
#include <string_view>
#include <vector>

#include "stored.h"

namespace vitpar::fields::stored {

// Returns each variable's letters, from `options.axes`, the file's metadata or the usual order.
// Throws where they are ambiguous.
std::vector<std::string> axis_letters(const std::string& path, const Listing& listing,
                                      const std::vector<Variable>& variables,
                                      const SourceOptions& options);

// Returns the axes that have the letters of `order`, in that order.
Sizes axes_in_order(const std::string& letters, std::string_view order);

// Returns whether a coordinate holds latitudes, on the Earth or about a rotated pole.
bool holds_latitudes(const Variable& coordinate);

}  // namespace vitpar::fields::stored
