#pragma once

// Lists the files of a series, and makes sure that each input meets its own target.

#include <string>
#include <vector>

#include "vitpar/fields/source.h"

namespace vitpar::fields {

// Returns whether `a` comes first if numbers count by their value, so that 2.h5 precedes 10.h5.
bool is_naturally_before(const std::string& a, const std::string& b);

// Returns the paths, with each folder replaced by its files of fields in their natural order.
// `flag` names the paths in errors.
std::vector<std::string> field_files(const std::vector<std::string>& paths,
                                     const std::string& flag);

// Returns the targets' files in the order of the inputs', as far as their names tell it.
std::vector<std::string> files_in_order_of(const Source& inputs,
                                           const std::vector<std::string>& targets,
                                           std::vector<std::string>& notes);

// Throws if their times or the directions of their axes contradict a pairing by index. It warns if
// the times or the grids are only shifted.
void check_pairs(const Source& inputs, const Source& targets, std::vector<std::string>& notes);

}  // namespace vitpar::fields
