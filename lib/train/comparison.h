#pragma once

// Compares a layout's run with one rank's, by the tolerances of the promise.

#include <map>
#include <string>
#include <vector>

#include "vitpar/optim/adamw.h"
#include "vitpar/train/report.h"
#include "vitpar/train/verify.h"

namespace vitpar::train {

// One rank's view of a run. The parts are in fp64 on the host, with the gradients of step 1 before
// clipping.
struct Outcome {
  std::vector<StepRecord> steps;
  std::vector<optim::Part> parts;
};

// In fp64 and fp32, a layout must be close to one rank. With fewer bits, or with an update that
// magnifies rounding, its error against fp64 must not be much larger than one rank's.
class Comparison {
 public:
  // Both runs are one rank's, and must outlive this: `truth` in fp64, and `alone` in `precision`.
  // `update_epsilon` is the relative rounding error of such an update, and otherwise 0.
  Comparison(const Outcome& truth, const Outcome& alone, std::string precision,
             double update_epsilon);

  // Takes the parts that one rank of the layout holds.
  void add(const std::vector<optim::Part>& parts);

  Verdict verdict(const std::vector<StepRecord>& steps, int ranks) const;

 private:
  // Of one parameter, in the runs on one rank.
  struct Copies {
    const optim::Part* truth = nullptr;
    const optim::Part* alone = nullptr;
    at::Tensor off;  // [gradient and weight, elements]: the largest difference of any rank's copy
  };
  struct Difference;

  bool is_rounded() const { return epsilon_ > 0; }
  Difference of_steps(const std::vector<StepRecord>& steps, double StepRecord::* member) const;
  Difference of_tensors(at::Tensor optim::Part::* member) const;
  Difference of_one_rank() const;

  const Outcome& truth_;
  const Outcome& alone_;
  std::string precision_;
  double gradient_epsilon_ = 0;  // in a rounded run, of the first gradients
  double epsilon_ = 0;           // in a rounded run, of all else
  std::map<std::string, Copies> parameters_;
};

}  // namespace vitpar::train
