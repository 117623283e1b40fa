#pragma once

// The way from the data's units to what a model reads and predicts, and back.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "vitpar/fields/windows.h"

namespace vitpar::fields {

// A mean and a standard deviation for each channel, or one for all.
struct Moments {
  std::vector<double> mean;
  std::vector<double> stddev;
};

// Tensors here are on the CPU, and have their channels last, after any other axes.
struct Encoding {
  double rescale = 1;  // multiplies the inputs before `input` applies; 1/255 for bytes
  Moments input;       // of the model's channels: those of each input step, the earliest first
  Moments target;      // of the change, if that is predicted; empty for classes and labels
  int64_t input_steps = 1;
  int64_t lead_time = 0;  // above 0 for a forecast
  bool predicts_change = false;
  // For a forecast: each target's channel in the input series, or -1 if it is no input.
  std::vector<int64_t> forecast_channels;
  at::ScalarType type = at::kFloat;  // of the results

  // Returns [patches, patch pixels, input steps x channels] in the data's units, from the steps
  // that end with `record`.
  at::Tensor read_steps(const Series& series, int64_t record, const Window& window,
                        const PatchGrid& grid, const std::vector<Span>& patches) const;
  // Returns the standardised values, with `missing` in place of NaN.
  at::Tensor encode_inputs(const at::Tensor& values, double missing = 0) const;
  // Undoes `encode_inputs`, as for what a masked autoencoder paints.
  at::Tensor decode_inputs(const at::Tensor& values) const;

  // inputs: one or all of the input steps. Returns the targets' channels at the last step, which is
  // what persistence forecasts; NaN for a target that is no input.
  at::Tensor last_state(const at::Tensor& inputs) const;
  // Returns what the head is to predict. Only a forecast of the change needs the `last_state`, and
  // its result is NaN where that is.
  at::Tensor encode_targets(const at::Tensor& values, const at::Tensor& last_state = {}) const;
  // Undoes `encode_targets`.
  at::Tensor decode_targets(const at::Tensor& outputs, const at::Tensor& last_state = {}) const;
};

// Measures a bounded sample of the series. Returns a warning if its values are on quite another
// scale than the encoding's, and otherwise nothing.
std::string doubt_about_scale(const Series& inputs, const Encoding& encoding);

}  // namespace vitpar::fields
