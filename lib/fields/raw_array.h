#pragma once

// An array that lies uncompressed in a file, read with pread so that none of it stays in memory.

#include <string>

#include "stored.h"

namespace vitpar::fields::stored {

class RawArray {
 public:
  // `shape` is in the order of storage, with the fastest axis last.
  RawArray(std::string path, int64_t offset, Sizes shape);
  ~RawArray();
  RawArray(const RawArray&) = delete;
  RawArray& operator=(const RawArray&) = delete;

  // Fills the contiguous `out`, in the file's byte order.
  void read(const Box& box, const at::Tensor& out) const;

 private:
  void read_bytes(int64_t offset, int64_t count, char* out) const;

  std::string path_;
  int64_t offset_;
  Sizes shape_;
  int descriptor_;
};

// Reverses the bytes of each value of a contiguous tensor, in place.
void swap_bytes(const at::Tensor& values);

// Returns the same bytes as integers, which are copied unchanged even if they look like a NaN.
at::Tensor as_integers(const at::Tensor& values);

// Throws unless the box and `out` suit the variable, as they do unless the file was replaced.
void require_unchanged(const std::string& path, const Variable& variable, const Box& box,
                       const at::Tensor& out);

}  // namespace vitpar::fields::stored
