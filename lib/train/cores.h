#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "machine.h"

namespace vitpar::train {

// The cores that fall to one of this machine's ranks.
inline int share_of_cores(int local_ranks) {
  // A launcher that pins its ranks has shared the cores out already.
  const int usable = usable_cores();
  const bool pinned = int64_t{usable} * local_ranks <= sysconf(_SC_NPROCESSORS_ONLN) &&
                      std::getenv(dist::kStoreFileVariable) == nullptr;
  return std::max(pinned ? usable : usable / local_ranks, 1);
}

}  // namespace vitpar::train
