#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vitpar::data::checks {

inline std::string little_endian(const std::vector<int64_t>& values, int bytes) {
  std::string text;
  for (const int64_t value : values) {
    for (int i = 0; i < bytes; ++i) {
      text += static_cast<char>(value >> (8 * i));
    }
  }
  return text;
}

// An .idx file with a document for each sequence.
inline std::string index_bytes(const std::vector<int64_t>& lengths, int type_code,
                               int token_bytes) {
  std::vector<int64_t> offsets;
  std::vector<int64_t> documents{0};
  int64_t offset = 0;
  for (const int64_t length : lengths) {
    offsets.push_back(offset);
    offset += length * token_bytes;
    documents.push_back(std::ssize(offsets));
  }
  return std::string("MMIDIDX\0\0", 9) + little_endian({1}, 8) + little_endian({type_code}, 1) +
         little_endian({std::ssize(lengths), std::ssize(documents)}, 8) +
         little_endian(lengths, 4) + little_endian(offsets, 8) + little_endian(documents, 8);
}

}  // namespace vitpar::data::checks
