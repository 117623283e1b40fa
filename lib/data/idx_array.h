#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vitpar::data {

// The contents of a file in MNIST's IDX format.
struct IdxArray {
  std::vector<int64_t> shape;  // every size is positive
  std::vector<uint8_t> values;
};

// Reads an array of unsigned bytes, gzipped or not.
IdxArray read_idx_array(const std::string& path);

}  // namespace vitpar::data
