#pragma once

// A row that a GPU holds in registers, with the interface of `Row`. Each thread has one vector of
// it, so the row must be aligned, have only whole vectors, and have no more of them than threads.

#include "row.h"

namespace vitpar::ops::kernels::cuda {

// Sums over rows, which may be absent. They go to memory once, when this object ends.
class HeldSums {
 public:
  VITPAR_KERNEL HeldSums(float* all, int64_t offset, int64_t width)
      : own_(first_column() < width ? all : nullptr, offset + first_column()) {}
  VITPAR_KERNEL ~HeldSums() {
    if (own_) {
      *reinterpret_cast<Packed<float>*>(own_.data) = pack<float>(sum_);
    }
  }

  VITPAR_KERNEL void add_if_there(int64_t /*column*/, int64_t /*count*/, const V& value) {
    sum_ = sum_ + value;
  }

 private:
  Row<float> own_;
  V sum_{0};
};

template <typename T>
struct HeldRow {
  VITPAR_KERNEL HeldRow(const void* matrix, int64_t offset = 0)
      : data(Row<T>(matrix, offset).data) {}

  // Starts the load. Only the first `get` waits for it, so the loads of several rows overlap.
  static VITPAR_KERNEL HeldRow fetch(const void* matrix, int64_t offset, int64_t width) {
    HeldRow row(matrix, offset);
    if (row && first_column() < static_cast<int>(width)) {
      row.held = *reinterpret_cast<const Packed<T>*>(row.data + first_column());
    }
    return row;
  }
  static VITPAR_KERNEL HeldSums sums(float* all, int64_t offset, int64_t width) {
    return {all, offset, width};
  }
  template <typename Visit>
  static VITPAR_KERNEL void for_vectors(int64_t width, const Visit& visit) {
    if (first_column() < static_cast<int>(width)) {
      visit(first_column(), kLanes);
    }
  }

  VITPAR_KERNEL explicit operator bool() const { return data != nullptr; }
  VITPAR_KERNEL V get(int64_t /*column*/, int64_t /*count*/) const { return unpack(held); }
  VITPAR_KERNEL void set(int64_t column, int64_t /*count*/, const V& value) {
    held = pack<T>(value);
    *reinterpret_cast<Packed<T>*>(data + column) = held;
  }
  VITPAR_KERNEL V plus(const V& value, int64_t /*column*/, int64_t /*count*/) const {
    return value + unpack(held);
  }

  T* data;
  Packed<T> held{};  // zeros if the row is absent
};

}  // namespace vitpar::ops::kernels::cuda
