#pragma once

// The figure of one held-out sample of dense, segment or mae.

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "log/figure.h"

namespace vitpar::tasks {

struct ShownSample {
  std::string title;
  // [(depth,) height, width, channels] in the data's units, with NaN where a value is missing. For
  // segment the target has the classes and the prediction the logits. For mae the prediction is NaN
  // where the encoder saw the input.
  at::Tensor input, target, prediction;
  std::vector<std::string> input_names, target_names;  // of the channels
  std::vector<int64_t> forecast_channels;              // as in `fields::Encoding`
  bool is_photo = false;     // whether mae's values are grey or RGB pixels from 0 to 1
  bool y_points_up = false;  // as where latitudes ascend
};

std::vector<train::FigureRow> sample_figure(const std::string& task, ShownSample sample);

}  // namespace vitpar::tasks
