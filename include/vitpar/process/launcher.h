#pragma once

// The launcher behind --nproc and `vitpar launch`.

#include <functional>
#include <string>
#include <vector>

namespace vitpar::train {

// What the launcher adds to its message when a rank has died by a signal.
struct DeathAdvice {
  std::function<std::string()> memory;  // if it may have run out of memory
  std::string crash;                    // after a segmentation fault
};

// Runs `command` as `ranks` processes on this machine, in which `dist::join` finds the job. They
// meet through a private file and listen on loopback only, so several jobs can share the machine.
// Each gets a fair share of the cores, unless OMP_NUM_THREADS is set.
//
// Returns the exit status: 0, or that of the first rank to fail, which ends the others. No rank
// outlives the caller. It is meant for a program's `main`: while it runs it catches the termination
// signals and forwards them to the ranks. A second Ctrl-C kills the ranks.
int launch_local(int ranks, const std::vector<std::string>& command,
                 const DeathAdvice& advice = {});

}  // namespace vitpar::train
