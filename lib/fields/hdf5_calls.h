#pragma once

// What reading and writing HDF5 files share: ids that close themselves, types, boxes and errors.
// The caller holds the LibraryLock.

#include <hdf5.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "library_lock.h"
#include "stored.h"

namespace vitpar::fields::stored {

class Hdf5Id {
 public:
  explicit Hdf5Id(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Hdf5Id& operator=(Hdf5Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Hdf5Id() { close(); }

  operator hid_t() const { return id_; }
  int close() {
    const LibraryLock lock;
    return id_ < 0 ? 0 : H5Idec_ref(std::exchange(id_, H5I_INVALID_HID));
  }

 private:
  hid_t id_;
};

// Returns the innermost cause of the last call's failure.
inline std::string hdf5_cause() {
  std::string cause = "libhdf5 gives no cause";
  const auto keep = [](unsigned /*depth*/, const H5E_error2_t* error, void* out) -> herr_t {
    *static_cast<std::string*>(out) = error->desc == nullptr ? "" : error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep, &cause);
  return cause;
}

// Returns the type of a tensor's values in memory, or for Undefined that of C strings.
inline Hdf5Id hdf5_type(at::ScalarType type) {
  if (type == at::ScalarType::Undefined) {
    Hdf5Id id(H5Tcopy(H5T_C_S1));
    H5Tset_size(id, H5T_VARIABLE);
    H5Tset_cset(id, H5T_CSET_UTF8);
    return id;
  }
  if (at::isFloatingType(type)) {
    Hdf5Id id(H5Tcopy(type == at::kDouble ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT));
    if (type == at::kHalf) {
      H5Tset_fields(id, 15, 10, 5, 0, 10);
      H5Tset_size(id, 2);
      H5Tset_ebias(id, 15);
    }
    return id;
  }
  Hdf5Id id(H5Tcopy(at::isSignedType(type) ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64));
  H5Tset_size(id, c10::elementSize(type));
  return id;
}

inline Hdf5Id hdf5_space(const Sizes& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return Hdf5Id(shape.empty()
                    ? H5Screate(H5S_SCALAR)
                    : H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
}

// Returns the dataset's space with the box selected, or an invalid id if its rank is another.
inline Hdf5Id hdf5_selection(hid_t dataset, const Box& box) {
  std::vector<hsize_t> start(box.size());
  std::vector<hsize_t> count(box.size());
  std::ranges::transform(box, start.begin(), &Span::begin);
  std::ranges::transform(box, count.begin(), &Span::size);
  Hdf5Id space(H5Dget_space(dataset));
  const bool is_selected =
      H5Sget_simple_extent_ndims(space) == std::ssize(box) &&
      (box.empty() || H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr,
                                          count.data(), nullptr) >= 0);
  return is_selected ? std::move(space) : Hdf5Id();
}

std::unique_ptr<Sink> create_hdf5(const std::string& path, io::OutputFile& file,
                                  const Listing& listing);

}  // namespace vitpar::fields::stored
