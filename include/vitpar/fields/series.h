#pragma once

// Records of fields or vectors, wherever they come from: files, memory or a generator.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "vitpar/core/random.h"
#include "vitpar/fields/source.h"

namespace vitpar::fields {

// The members mean what those of `Source` do. Nobody may write to a tensor that `read` returns.
struct Series {
  int64_t records = 0;
  std::vector<std::string> channel_names;
  std::string description;
  std::function<std::vector<int64_t>(int64_t record)> extent;
  std::function<at::Tensor(int64_t record, const Box& box)> read;
  std::function<std::string(int64_t record)> locate;
  bool holds_bytes = false;
  std::vector<double> latitudes;
  std::vector<double> times;

  int64_t channels() const { return std::ssize(channel_names); }
};

Series series_of(const Source& source);

// Each record is [(depth,) height, width, channels] or [channels], in fp32 or fp64 on the CPU, with
// NaN for a missing value.
Series series_of(std::vector<at::Tensor> records);

struct MockOptions {
  int64_t records = 1;
  std::vector<int64_t> extent;  // empty for vectors
  int64_t channels = 1;
  int64_t classes = 0;  // if above 0, the values are whole numbers below it, and not normal draws
  double missing = 0;   // the share of NaN
};

// Returns noise that is a function of the record and the element, and costs nothing to read.
Series mock_series(const MockOptions& options, const Random& random);

}  // namespace vitpar::fields
