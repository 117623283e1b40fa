#pragma once

// Prints and writes the records of a run.

#include <memory>
#include <string_view>

#include "vitpar/log/records.h"

namespace vitpar::train {

// A run's output, made on one rank only: a progress bar on a terminal or Megatron-LM's log line
// elsewhere, the metrics file and TensorBoard's events. docs/output.md describes them.
class Reporter {
 public:
  // Throws an InputError if the metrics file cannot be written, or if its path holds some other
  // file. An earlier run's metrics are moved to a numbered name, and its events stay as they are.
  explicit Reporter(const ReporterOptions& options);
  // Erases the bar, so that what is printed next starts on a clean line.
  ~Reporter();
  Reporter(const Reporter&) = delete;
  Reporter& operator=(const Reporter&) = delete;

  // These four throw an Error if a row or a line cannot be written. After `out` has failed once,
  // lines are dropped without one, so that a run can still be brought to its end.
  void step(const StepRecord& record);
  void evaluation(const EvalRecord& record);
  // Writes NAME_ITERATION.png in the picture folder, and an image for TensorBoard.
  void picture(int64_t iteration, const PictureRecord& record);
  // Prints `text` and a newline, above the bar if there is one.
  void note(std::string_view text);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vitpar::train
