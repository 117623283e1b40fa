#pragma once

// Raises the limit on open files for a job with many sockets.

#include <sys/resource.h>

#include "vitpar/core/error.h"

namespace vitpar::dist {

// The store's server keeps a socket for each rank, and Gloo one for each peer in each group, but a
// process usually starts with a limit of 1,024 open files. Where that may be too few, this raises
// the limit to the hard limit.
inline void allow_sockets_for(int ranks, bool serves_store) {
  constexpr rlim_t kOtherFiles = 256;
  constexpr rlim_t kGroups = 18;  // the most that a mesh has
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kGroups * ranks + kOtherFiles) {
    return;
  }
  require(!serves_store || limit.rlim_max >= ranks + kOtherFiles,
          "rank 0 needs a socket for each of the ", ranks, " ranks, but may open only ",
          limit.rlim_max, " files; raise the hard limit of `ulimit -n` to ", ranks + kOtherFiles,
          " or more");
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace vitpar::dist
