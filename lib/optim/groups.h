#pragma once

// Finds the parameter group of each parameter.

#include <fnmatch.h>

#include <algorithm>

#include "vitpar/optim/optimizer.h"

namespace vitpar::optim {

inline bool matches(const std::string& pattern, const dist::Record& record) {
  return ::fnmatch(pattern.c_str(), record.name.c_str(), 0) == 0;
}

// Returns null for a parameter that is in no group.
inline const ParameterGroup* group_of(const std::string& name, const at::Tensor& parameter,
                                      const std::vector<ParameterGroup>& groups) {
  const auto first_for = [&](const dist::Piece& piece) {
    return std::ranges::find_if(groups, [&](const ParameterGroup& group) {
      return std::ranges::any_of(
          group.names, [&](const auto& pattern) { return matches(pattern, piece.record); });
    });
  };
  const auto pieces = dist::pieces(name, parameter);
  const auto found = first_for(pieces.front());
  for (const dist::Piece& piece : pieces) {
    require(first_for(piece) == found, pieces.front().record.name, " and ", piece.record.name,
            " are fused into one tensor, so they must be in the same parameter group");
  }
  return found == groups.end() ? nullptr : &*found;
}

}  // namespace vitpar::optim
