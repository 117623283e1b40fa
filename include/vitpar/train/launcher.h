#pragma once

#include <string>
#include <vector>

namespace vitpar::train {

// Runs `command` as `ranks` processes on this machine, in which `dist::join` finds the job. They
// meet through a private file and listen on loopback only, so several jobs can share the machine.
// Each gets a fair share of the cores, unless OMP_NUM_THREADS is set.
//
// Returns the exit status: 0, or that of the first rank to fail, which ends the others. No rank
// outlives the caller. For a program's `main`: while it runs it takes the termination signals, and
// passes them on. A second Ctrl-C kills the ranks. `memory_advice` is printed if a rank may have
// run out of memory.
int launch_local(int ranks, const std::vector<std::string>& command,
                 const std::string& memory_advice = "");

}  // namespace vitpar::train
