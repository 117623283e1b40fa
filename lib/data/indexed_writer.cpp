// Streams token ids to a .bin file, and completes the .idx file on commit, in constant memory.

#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "indexed_file.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr int64_t kWriterBatch = 1 << 16;

}  // namespace

IndexedWriter::IndexedWriter(const std::string& prefix, int64_t vocab_size)
    : prefix_(prefix),
      token_bytes_(vocab_size < 65500 ? 2 : 4),  // Megatron-LM's limit
      bin_(prefix + ".bin"),
      index_(prefix + ".idx") {
  index_.write(std::string(kIndexHeaderBytes, '\0'));
}

void IndexedWriter::append(std::span<const int32_t> ids) {
  if (token_bytes_ == 2) {
    const std::vector<uint16_t> narrow(ids.begin(), ids.end());
    ids_ += io::bytes_of<uint16_t>(narrow);
  } else {
    ids_ += io::bytes_of(ids);
  }
  tokens_ += std::ssize(ids);
  length_ += std::ssize(ids);
  require(length_ <= std::numeric_limits<int32_t>::max(), "document ", documents_ + 1,
          " has over 2^31 tokens, which the format cannot hold; split it");
  if (std::ssize(ids_) >= 16 * kWriterBatch) {
    flush();
  }
}

void IndexedWriter::end_document() {
  lengths_.push_back(static_cast<int32_t>(std::exchange(length_, 0)));
  ++documents_;
}

void IndexedWriter::flush() {
  bin_.write(ids_);
  index_.write(io::bytes_of<int32_t>(lengths_));
  ids_.clear();
  lengths_.clear();
}

void IndexedWriter::commit() {
  flush();
  std::vector<int64_t> values;
  // The lengths are read back, so that memory does not grow with the documents.
  for (int64_t first = 0, offset = 0; first < documents_; first += kWriterBatch) {
    lengths_.resize(std::min(kWriterBatch, documents_ - first));
    index_.read_at(int64_t{kIndexHeaderBytes} + 4 * first,
                   {reinterpret_cast<char*>(lengths_.data()), 4 * lengths_.size()});
    values.clear();
    for (const int32_t length : lengths_) {
      values.push_back(std::exchange(offset, offset + length * token_bytes_));
    }
    index_.write(io::bytes_of<int64_t>(values));
  }
  for (int64_t first = 0; first <= documents_; first += kWriterBatch) {
    values.resize(std::min(kWriterBatch, documents_ + 1 - first));
    std::iota(values.begin(), values.end(), first);
    index_.write(io::bytes_of<int64_t>(values));
  }
  index_.write_at(0, kIndexMagic);
  index_.write_at(kVersionAt, io::bytes_of<int64_t>(std::array<int64_t, 1>{1}));
  index_.write_at(kTypeAt, token_bytes_ == 2 ? "\x08" : "\x04");
  index_.write_at(kSequenceCountAt, io::bytes_of<int64_t>(std::array{documents_, documents_ + 1}));
  bin_.commit();
  index_.commit();
}

}  // namespace vitpar::data
