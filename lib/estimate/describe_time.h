#pragma once

// What a dry run and a search print and draw of predicted times.

#include <string>

#include "vitpar/estimate/search.h"

namespace vitpar::train {

// What turns a step's time into rates and into the run's length.
struct Workload {
  Workload(const nn::Inventory& model, const config::Resolved& resolved, const Hardware& hardware,
           at::ScalarType type);

  double tokens;        // of a step
  double rank_flops;    // likewise, for each rank
  double steps_left;    // of the largest batch; 0 if that is not known
  double peak_flops;    // the vendor's figure where it has one for this type, or else 0
  double matmul_flops;  // the best rate of the largest matmuls
};

// Such as "h100, 8 ranks per node".
std::string describe_hardware(const Hardware& hardware);
// Returns a line for each figure that a job of `ranks` needs and that was not measured.
std::vector<std::string> assumed_figures(const Hardware& hardware, int64_t ranks);

// Returns the step's time, the tokens per second, the MFU and the days to finish.
std::string describe_speed(const StepTime& time, const Workload& work);
// Returns the activities' shares, the largest first.
std::string describe_activities(const StepTime& time);

// These two take the results of `LayoutSearch::best`.
std::string describe_layouts(const std::vector<Candidate>& layouts, const Workload& work);
std::string draw_layouts(const std::vector<Candidate>& layouts, const std::string& title,
                         double device_bytes);

}  // namespace vitpar::train
