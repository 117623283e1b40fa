#pragma once

// From stored numbers to values in the data's units, by the CF conventions.

#include <limits>
#include <string>
#include <vector>

#include "stored.h"

namespace vitpar::fields::stored {

class Decoding {
 public:
  Decoding(const std::string& path, const Variable& variable);

  bool holds_bytes() const { return type_ == at::kByte && scale_ == 1 && offset_ == 0; }
  // Returns fp32, or fp64 where fp32 would round the stored numbers.
  at::ScalarType exact_type() const;
  // Returns the values as `type`, with NaN where one is missing. It may overwrite `raw`, which is
  // contiguous.
  at::Tensor apply(const at::Tensor& raw, at::ScalarType type) const;

 private:
  bool may_have_missing(const at::Tensor& values) const;
  template <typename T>
  void mark_missing(T* values, int64_t count) const;
  template <typename T>
  void apply_in_place(const at::Tensor& flat) const;

  at::ScalarType type_;  // after `_Unsigned`
  double scale_ = 1;
  double offset_ = 0;
  // These are stored numbers.
  std::vector<double> missing_;
  double lowest_ = -std::numeric_limits<double>::infinity();
  double highest_ = std::numeric_limits<double>::infinity();
};

// Reads a box of a coordinate or another small variable, as it is stored or decoded to fp64.
at::Tensor read_stored(const std::string& path, File& file, const Variable& variable,
                       const Box& box);
std::vector<double> read_decoded(const std::string& path, File& file, const Variable& variable);

}  // namespace vitpar::fields::stored
