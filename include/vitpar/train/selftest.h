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

struct SelfTestOptions {
  dist::Observer observer;  // the world's, for the small jobs into which the test cuts it
  // A figure is the best of three stretches of about this length.
  double stretch_seconds = 0.1;
  int64_t matrix_size = 0;  // of the timed products; 0 for one that suits the device
};

// Every rank makes the same calls. A check that fails throws nothing, and adds to `failures`. A
// kernel that fails is switched off for the process. An error that ends a part is thrown, and is
// also added on that rank.
class SelfTest {
 public:
  enum class Part : uint8_t {
    kernels,
    collectives,
    layouts,
    rank_speed,
    collective_speed,
    link_speed
  };
  static constexpr std::array kParts{Part::kernels,    Part::collectives,      Part::layouts,
                                     Part::rank_speed, Part::collective_speed, Part::link_speed};

  // Finds out which ranks share a node, a core or a GPU. `world` connects the ranks of `job`.
  SelfTest(const dist::Job& job, const dist::World& world, const SelfTestOptions& options = {});
  ~SelfTest();
  SelfTest(const SelfTest&) = delete;
  SelfTest& operator=(const SelfTest&) = delete;

  void run(Part part);

  // The rest is the same on every rank, but for the versions and the environment.

  // The lines of the report that have been added since the last call.
  std::string take_report();
  // Each names its cause and its ranks.
  const std::vector<std::string>& failures() const;
  // All that is known so far.
  std::string yaml() const;

 private:
  std::unique_ptr<selftest::Context> context_;
};

}  // namespace vitpar::train
