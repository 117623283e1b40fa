#pragma once

// What one file contributes to a series: its variables, their axes, its grid and its times.

#include <string>
#include <vector>

#include "decoding.h"
#include "stored.h"
#include "time_units.h"

namespace vitpar::fields::stored {

// What reading a variable needs.
struct Reading {
  std::string name;
  std::string letters;
  Sizes shape;
  at::ScalarType type;
  Decoding decoding;
};

// What a series keeps of each file.
struct Part {
  std::string path;
  std::vector<Reading> readings;
  Sizes extent;
  // For each side, where its first and its last index lie, if the file says. Each has one number
  // from a coordinate, or three from an affine matrix.
  std::vector<std::vector<double>> ends;
  int64_t records = 1;
  std::string time_variable;  // empty if the file has no times
  TimeUnits time_units;
  std::vector<double> times;
  int64_t first_record = 0;  // in the series
};

// Returns `options.variables`, or without them the file's only field.
std::vector<Variable> choose_variables(const std::string& path, const Listing& listing,
                                       const SourceOptions& options);

struct FileSurvey {
  FileSurvey(const std::string& path, File& file, const SourceOptions& options);

  std::string describe() const;
  // Returns the index of the first variable that has an axis of records, or else 0.
  size_t leading() const;

  Part part;
  Listing listing;
  std::vector<Variable> variables;                 // as in `part.readings`
  std::vector<std::vector<std::string>> channels;  // each variable's names of channels
  std::vector<std::vector<double>> grid;           // each side's coordinate, if it has one
  std::vector<double> latitudes;
  std::vector<std::string> notes;
};

}  // namespace vitpar::fields::stored
