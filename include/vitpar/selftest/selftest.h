#pragma once

// Checking and timing the ranks of a job. docs/selftest.md describes the parts and the figures.

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/world.h"

namespace vitpar::train {

namespace selftest {
struct Context;
}

// The observer of a `SelfTest`, and the size of its measurements.
struct SelfTestOptions {
  dist::Observer observer;  // the world's observer, for the small jobs into which it is split
  // Each reported time is the best of three intervals of about this length.
  double stretch_seconds = 0.1;
  int64_t matrix_size = 0;  // of the timed matmuls; 0 for a size that suits the device
};

// Checks and times a job's kernels, collectives, layouts and links. Every rank must make the same
// calls. A check that fails throws nothing, and adds to `failures`. A kernel that fails is switched
// off for the process. An error that ends a part is thrown, and is also added to that rank's
// `failures`.
class SelfTest {
 public:
  enum class Part : uint8_t {
    kernels,
    collectives,
    layouts,
    rank_speed,
    collective_speed,
    link_speed,
    operation_speed
  };
  static constexpr std::array kParts{Part::kernels,        Part::collectives,      Part::layouts,
                                     Part::rank_speed,     Part::collective_speed, Part::link_speed,
                                     Part::operation_speed};

  // Finds out which ranks share a node, a core or a GPU. `world` connects the ranks of `job`.
  SelfTest(const dist::Job& job, const dist::World& world, const SelfTestOptions& options = {});
  ~SelfTest();
  SelfTest(const SelfTest&) = delete;
  SelfTest& operator=(const SelfTest&) = delete;

  void run(Part part);

  // The results below are the same on every rank, except for the versions and the environment.

  // Returns the lines that have been added to the report since the last call.
  std::string take_report();
  // Returns the failures so far, each with its cause and its ranks.
  const std::vector<std::string>& failures() const;
  // Returns all results so far as a YAML document.
  std::string yaml() const;

 private:
  std::unique_ptr<selftest::Context> context_;
};

}  // namespace vitpar::train
