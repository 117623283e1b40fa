#pragma once

// Writes predicted fields in the format of their input, with its coordinates.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/fields/source.h"

namespace vitpar::fields {

struct WriterOptions {
  std::string path;  // must not exist, and must have an ending of the input's format
  // The input's records from which the predictions were made. They have one extent.
  Span records;
  // A name for each channel. A channel that is named like one of the input's gets that variable's
  // units, and channels that were one variable there are one variable again.
  std::vector<std::string> channels;
  // For a forecast: how many time steps after its record each prediction of the rollout is valid.
  std::vector<int64_t> leads;
  // The length of those steps, in the units of the input's times. Default: the input's usual step.
  double time_step = 0;
  bool holds_classes = false;  // whether to store whole numbers, and not fp32
  bool holds_vectors = false;  // whether a record has channels only
};

// The file appears under its name only with `commit`. Memory does not grow with the records.
class Writer {
 public:
  // Throws an InputError before anything is written, if the options cannot be met.
  Writer(const Source& input, const WriterOptions& options);
  ~Writer();
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  // values: [(depth,) height, width, channels] or [channels], with NaN where one is missing. Call
  // it for each of the `records` in turn, and within a record for each of the `leads`.
  void append(const at::Tensor& values);
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vitpar::fields
