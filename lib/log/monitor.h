#pragma once

// Implements --log-comms and --profile. Every rank makes the same calls, and rank 0 gets the text
// to print.

#include <map>
#include <mutex>

#include "trace.h"
#include "vitpar/config/settings.h"
#include "vitpar/dist/world.h"

namespace vitpar::train {

class Monitor {
 public:
  Monitor(const config::Settings& settings, const dist::World& world);

  // Returns a copy of the world whose operations the monitor observes.
  const dist::World& world() const { return world_; }

  // Both take the number of updates that are done.
  void before_step(int64_t iteration);
  std::string after_step(int64_t iteration, bool is_last);
  std::string finish();

 private:
  struct Totals {
    int64_t count = 0;
    int64_t sent_bytes = 0;
    std::chrono::duration<double> in_flight{}, waited{};
  };

  void observe(dist::Operation& operation);
  std::string take_totals();
  std::string write_trace();

  const config::Settings& settings_;
  dist::World world_;
  std::mutex mutex_;  // a task may wait for an operation on another thread
  bool in_step_ = false;
  int64_t steps_ = 0;  // the number of steps that the totals cover
  std::map<std::pair<std::string, std::string>, Totals> totals_;  // by group and operation
  bool is_tracing_ = false;  // whether the job is, even if this rank is not
  bool has_traced_ = false;
  std::optional<Trace> trace_;
};

}  // namespace vitpar::train
