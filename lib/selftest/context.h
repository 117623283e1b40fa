#pragma once

// The self-test's state, and the checks that it adds to a survey of the machines.

#include <optional>
#include <set>

#include "hardware/survey.h"
#include "vitpar/selftest/selftest.h"

namespace vitpar::train::selftest {

using survey::Json;
using survey::share;

struct Context : survey::Survey {
  dist::Job job;
  dist::Observer observer;
  std::optional<dist::World> team;  // kept, so that a rank can report a failure before it closes

  std::set<SelfTest::Part> done;
  // How many of the first `failures` are of kernels, which their references have replaced.
  size_t kernel_failures = 0;
};

// Every rank calls these.
void check_kernels(Context& context);
void check_layouts(Context& context);

}  // namespace vitpar::train::selftest
