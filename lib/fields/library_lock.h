#pragma once

// The one lock of libnetcdf and libhdf5, which are not thread safe, and of which the first calls
// the second.

#include <mutex>

#ifdef VITPAR_WITH_HDF5
#include <hdf5.h>
#endif

namespace vitpar::fields::stored {

// It also keeps libhdf5 from printing errors. That is a setting of each thread, and libnetcdf makes
// it only for the first.
class LibraryLock {
 public:
  LibraryLock(const LibraryLock&) = delete;
  LibraryLock& operator=(const LibraryLock&) = delete;

  LibraryLock() {
#ifdef VITPAR_WITH_HDF5
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
#endif
  }

 private:
  static std::recursive_mutex& mutex() {
    static std::recursive_mutex kept;
    return kept;
  }

  std::scoped_lock<std::recursive_mutex> lock_{mutex()};
};

}  // namespace vitpar::fields::stored
