#pragma once

// What a model's inputs were like beyond their shape, and how other files depart from that.

#include <string>
#include <vector>

#include "vitpar/fields/source.h"

namespace vitpar::fields {

// One axis in space.
struct SideTraits {
  // Of length 1, with one number from a coordinate or three from an affine matrix. Empty if the
  // files do not say, or disagree.
  std::vector<double> direction;
  double least_spacing = 0, most_spacing = 0;
  std::vector<double> ends;  // the first and last coordinate, if all files have the same
};

struct Traits {
  std::vector<std::string> channels;  // empty in a format without names
  std::vector<std::string> units;
  std::vector<SideTraits> sides;
  double time_step = 0;     // in the files' units; 0 if unknown
  double unit_seconds = 0;  // the length of those units; 0 if unknown

  // Returns the time step in the units of `source`, or 0.
  double time_step_in(const Source& source) const;
};

// Adds a warning to `notes` if the files differ in their orientation.
Traits traits_of(const Source& source, std::vector<std::string>& notes);

std::string traits_text(const Traits& traits);
// Throws an InputError if the text is not that of `traits_text`.
Traits parse_traits(const std::string& text);

// Sentences on how a source differs from the traits.
struct Departures {
  std::vector<std::string> faults;  // with these, a model's results are wrong
  std::vector<std::string> doubts;  // these may be meant
  std::string time_step;            // empty if it is the same, or unknown
};

// Throws if an axis of the record runs another way in the targets than in the inputs.
void require_same_directions(const Source& inputs, const Source& targets, int64_t record);

// Returns the fault if one of the model's channels stands in another's place, or else nothing.
std::string misplaced_channel(const Traits& trained, const Source& source);

Departures departures_from(const Traits& trained, const Source& source);

}  // namespace vitpar::fields
