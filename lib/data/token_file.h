#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "vitpar/core/span.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// One stream of token ids, in some format on disk.
class TokenFile {
 public:
  virtual ~TokenFile() = default;

  // The positions in the stream that `weights` give to `split`.
  virtual Span positions(const SplitWeights& weights, Split split) const = 0;

  // Writes the ids at `positions` as they are stored, unchecked.
  virtual void copy(Span positions, int64_t* out) const = 0;

  // A position as a user would look for it, with the file's name.
  virtual std::string locate(int64_t position) const = 0;
};

// The bytes of a text, without a byte-order mark and with every line end as "\n".
std::unique_ptr<TokenFile> open_text_file(const std::string& path);

// Megatron-LM's `prefix`.idx and `prefix`.bin, checked against each other.
std::unique_ptr<TokenFile> open_indexed_file(const std::string& prefix);

}  // namespace vitpar::data
