#pragma once

// Reads a process's rank and its job's size from the launcher's environment variables.

#include <optional>
#include <string>
#include <string_view>

namespace vitpar::dist {

// What the launcher's variables say of this process.
struct Place {
  std::string launcher;  // such as "srun"; empty if there is none
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank, local_size;  // among the ranks on this machine
  std::string master;                         // the host of rank 0; empty if nothing names it
  std::optional<int> port;                    // MASTER_PORT
  std::string key;   // the same on all ranks, and differs from job to job; may be empty
  std::string note;  // a hint for a user who may have meant to start several ranks
};

// Reads this process's place from torchrun, srun, Open MPI, MPICH, Cray PALS, `vitpar launch`, or
// plain RANK and WORLD_SIZE. Where launchers are nested, the innermost wins.
Place find_place();

// Returns the first host of a Slurm node list such as "n[01-04,07],m3".
std::string first_host(std::string_view node_list);

}  // namespace vitpar::dist
