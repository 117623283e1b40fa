#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/core/span.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

struct TokenOptions {
  // One text file, or one prefix of Megatron-LM's .idx and .bin files. Empty with `mock`.
  std::vector<std::string> paths;
  std::string split = "969,30,1";
  int64_t seq_length = 0;
  uint64_t seed = 1234;
  // Ids are below this. Token files need it; text and mock tokens default to 256.
  std::optional<int64_t> vocab_size;
  // Uniform random ids in place of files.
  bool mock = false;
};

class TokenFile;

// Samples for a language model. Sample i of a pass covers the positions i * seq_length to
// (i + 1) * seq_length of its split, both included; SampleOrder says when each comes.
// Unusable input throws InputError. Copies share the files, and any thread may read.
class TokenData {
 public:
  explicit TokenData(TokenOptions options);

  int64_t vocab_size() const { return vocab_size_; }

  // Whether the ids are the bytes of a text.
  bool is_bytes() const { return is_bytes_; }

  // Whether `options.split` asks for this split. It may still be too short for a sample.
  bool has(Split split) const { return weights_.has(split); }

  // The samples in one pass: 0 if the split is not asked for, or too short.
  int64_t size(Split split) const;

  // If size(split) is 0, throws an InputError that says why and what would work.
  void require_samples(Split split) const;

  // The global samples `first` to `first + count`, as int64 [count, seq_length + 1] on the CPU.
  // The first seq_length columns are inputs and the last seq_length are their targets.
  at::Tensor read(Split split, int64_t first, int64_t count) const;

 private:
  TokenOptions options_;
  SplitWeights weights_;
  std::shared_ptr<const TokenFile> file_;  // null for mock tokens
  std::array<Span, 3> positions_{};        // of each split in the file
  int64_t vocab_size_;
  bool is_bytes_ = false;
};

}  // namespace vitpar::data
