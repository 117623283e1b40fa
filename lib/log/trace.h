#pragma once

// One rank's recording for --profile.

#include <ATen/record_function.h>

#include <chrono>
#include <string>

namespace vitpar::train {

using Instant = std::chrono::steady_clock::time_point;

// For as long as it lives, records what this thread and its autograd threads run, as events of
// Chrome's trace format. A process has at most one.
class Trace {
 public:
  // Times count from `zero`.
  Trace(int rank, at::Device device, Instant zero);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  // Adds a communication operation, which may overlap others.
  void add_operation(const std::string& name, int64_t bytes, Instant issued, Instant ended);

  // Returns the events as JSON, each preceded by a comma and a newline.
  std::string events() const;

 private:
  int rank_;
  Instant zero_;
  std::string operations_;
  std::vector<Instant> lanes_;  // when each row of operations is free again
  at::CallbackHandle callback_;
};

}  // namespace vitpar::train
