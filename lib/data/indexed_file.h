#pragma once

// Megatron-LM's token files. A .bin holds the ids. An .idx is a header, then int32 lengths[S],
// int64 byte offsets[S] and int64 document boundaries[D], all little-endian and unaligned.

#include <bit>

#include "io/files.h"

namespace vitpar::data {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

inline constexpr std::string_view kIndexMagic{"MMIDIDX\0\0", 9};
inline constexpr size_t kVersionAt = 9;
inline constexpr size_t kTypeAt = 17;
inline constexpr size_t kSequenceCountAt = 18;  // S
inline constexpr size_t kDocumentCountAt = 26;  // D
inline constexpr size_t kIndexHeaderBytes = 34;

// Writes a pair of token files, with one sequence for each document.
class IndexedWriter {
 public:
  IndexedWriter(const std::string& prefix, int64_t vocab_size);

  void append(std::span<const int32_t> ids);
  void end_document();
  void commit();

  int64_t documents() const { return documents_; }
  int64_t tokens() const { return tokens_; }

 private:
  void flush();

  std::string prefix_;
  int64_t token_bytes_;
  io::OutputFile bin_, index_;
  std::string ids_;               // not yet written
  std::vector<int32_t> lengths_;  // not yet written
  int64_t documents_ = 0;
  int64_t tokens_ = 0;
  int64_t length_ = 0;  // of the open document
};

}  // namespace vitpar::data
