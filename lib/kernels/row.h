#pragma once

// How the kernels of rows.h reach the rows of their operands.

#ifdef CPU_CAPABILITY
#include "cpu_lanes.h"
#else
#include "cuda_lanes.cuh"
#endif

#include "vitpar/core/span.h"

namespace vitpar::ops::kernels::VITPAR_TARGET {

// A row of a matrix that may be absent. It may have any width and alignment, and every access goes
// to memory. A kernel that takes its type of row as a parameter also runs on a GPU's `HeldRow`.
template <typename T>
struct Row {
  VITPAR_KERNEL Row(const void* matrix, int64_t offset = 0)
      : data(matrix == nullptr ? nullptr : static_cast<T*>(const_cast<void*>(matrix)) + offset) {}

  // Returns a row that is going to be read.
  static VITPAR_KERNEL Row fetch(const void* matrix, int64_t offset, int64_t /*width*/) {
    return {matrix, offset};
  }
  // Returns the accumulator of a sum over rows.
  static VITPAR_KERNEL Row<float> sums(float* all, int64_t offset, int64_t /*width*/) {
    return {all, offset};
  }
  template <typename Visit>
  static VITPAR_KERNEL void for_vectors(int64_t width, const Visit& visit) {
    for_columns(width, visit);
  }

  VITPAR_KERNEL explicit operator bool() const { return data != nullptr; }
  VITPAR_KERNEL V get(int64_t column, int64_t count) const { return load(data + column, count); }
  VITPAR_KERNEL void set(int64_t column, int64_t count, const V& value) const {
    store(data + column, value, count);
  }
  VITPAR_KERNEL void add(int64_t column, int64_t count, const V& value) const {
    set(column, count, get(column, count) + value);
  }
  VITPAR_KERNEL void add_if_there(int64_t column, int64_t count, const V& value) const {
    if (data != nullptr) {
      add(column, count, value);
    }
  }
  // Returns `value` plus this row's elements, or `value` alone if the row is absent.
  VITPAR_KERNEL V plus(const V& value, int64_t column, int64_t count) const {
    return data != nullptr ? value + get(column, count) : value;
  }

  T* data;
};

// Hands out some rows of a matrix in turn, and fetches each while the one before it is in use.
template <typename R>
class RowReader {
 public:
  // The rows are `stride` elements apart, and each is read from the column `first`.
  VITPAR_KERNEL RowReader(const void* matrix, Span rows, int64_t width, int64_t stride,
                          int64_t first)
      : ahead_(R::fetch(matrix, rows.begin * stride + first, rows.empty() ? 0 : width)),
        width_(width),
        stride_(stride),
        left_(static_cast<int>(rows.size())) {}
  VITPAR_KERNEL RowReader(const void* matrix, Span rows, int64_t width)
      : RowReader(matrix, rows, width, width, 0) {}

  VITPAR_KERNEL R next() {
    const R row = ahead_;
    ahead_ = R::fetch(row.data, stride_, --left_ > 0 ? width_ : 0);
    return row;
  }

 private:
  R ahead_;
  int64_t width_, stride_;
  int left_;
};

}  // namespace vitpar::ops::kernels::VITPAR_TARGET
