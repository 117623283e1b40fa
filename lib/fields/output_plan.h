#pragma once

// What a file of predictions holds, whatever its format: variables, coordinates and attributes.

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "file_series.h"
#include "stored.h"
#include "vitpar/fields/writer.h"

namespace vitpar::fields::stored {

// A variable of predictions.
struct PredictedVariable {
  size_t index = 0;     // in the listing
  std::string letters;  // with s for the axis of a forecast's steps
  Span channels;
};

struct OutputPlan {
  Listing listing;
  std::map<std::string, at::Tensor> coordinates;  // the values of those that hold numbers
  std::vector<PredictedVariable> predicted;
};

OutputPlan plan_output(FileSeries& input, const WriterOptions& options);

// The coordinates of a plan, which are copied from the input or follow from its times.
class OutputCoordinates {
 public:
  OutputCoordinates(FileSeries& input, const WriterOptions& options, OutputPlan& plan);

  const FileSurvey& survey() const { return survey_; }
  // The axes that every prediction starts with, and their letters.
  const std::vector<Axis>& leading_axes() const { return leading_; }
  const std::string& leading_letters() const { return leading_letters_; }

  // Returns an axis of the input as the output has it, and adds its coordinate.
  Axis copy_axis(const Axis& axis, const std::string& default_name);
  // Returns a new axis, with a coordinate of texts unless the labels merely count.
  Axis new_axis(const std::string& name, const std::vector<std::string>& labels);
  // Adds the grid mapping and further coordinates of `source` that hold for `predicted`, and names
  // them in its attributes.
  void attach(const Variable& source, Variable& predicted);
  // Returns `wanted`, or a variant of it that no variable or axis has yet, and reserves it.
  std::string unique_name(std::string wanted);

 private:
  void add_records();
  void add_forecast_times(Variable time);
  void add_time_bounds(Variable& time, int64_t lead);
  void add(Variable variable, const at::Tensor& values);
  std::string copy(const Variable& source, const std::vector<Axis>& axes);

  FileSeries& input_;
  const WriterOptions& options_;
  OutputPlan& plan_;
  const Part& part_;  // of the first record
  std::shared_ptr<File> file_;
  FileSurvey survey_;
  std::optional<Axis> record_axis_;  // as in the input
  std::vector<Axis> leading_;
  std::string leading_letters_;
  std::vector<std::string> time_names_;        // coordinates of time that are not an axis's own
  std::map<std::string, Axis> axes_;           // by the input's name
  std::map<std::string, std::string> copies_;  // each copied variable's new name
  std::set<std::string> names_;
};

// Returns the attributes without those on how the numbers were stored, or on other variables.
Attributes lasting_attributes(Attributes attributes);

}  // namespace vitpar::fields::stored
