#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/data/split.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

inline constexpr int64_t kNoToken = -1;

struct TokenOptions {
  // As Megatron-LM's --data-path: "P", "P1 P2 ..." or "W1 P1 W2 P2 ...". Each path is a text, or
  // the prefix of .idx and .bin files.
  std::vector<std::string> paths;
  std::string split = "969,30,1";
  // In place of those two: such a list for each split that there is.
  std::array<std::vector<std::string>, 3> split_paths;

  int64_t seq_length = 0;
  uint64_t seed = 1234;
  // How many samples of each split will be read, over as many epochs as that takes. Default: one
  // epoch. 0: none, and the split is left out.
  std::array<std::optional<int64_t>, 3> samples;
  // The train order depends on the length of the run. One that has been lengthened since it began
  // gives its first length here, and so keeps its order.
  std::optional<int64_t> planned_samples;

  // Default: the one that `preprocess` recorded beside the token files; for a text, bytes.
  std::shared_ptr<const Tokenizer> tokenizer;
  std::optional<int64_t> vocab_size;  // default: the tokenizer's, or 256 for bytes and mock tokens
  std::string cache_path;             // of the sample tables; default: beside the data
  bool counts_only = false;  // check and count the files, but make no tables to read samples by
  bool mock = false;         // uniform random ids in place of files

  // A valid or test split of which every sample is wanted is then read in the order of its files,
  // each token once. The last sample of a file is filled up with kNoToken.
  bool reads_whole_splits = false;
  bool splits_are_optional = false;  // whether a valid or test share that is too small is left out
  bool text_may_be_bytes = true;     // false where a model already means something else by its ids
};

// Samples for a language model, in Megatron-LM's order. Unusable input throws InputError. Copies
// share the files, and any thread may read.
class TokenData {
 public:
  explicit TokenData(const TokenOptions& options);

  int64_t vocab_size() const;
  // Null if nothing says what the ids stand for.
  std::shared_ptr<const Tokenizer> tokenizer() const;
  // The tokens that `preprocess` appended to the documents of the first split that is read.
  const std::set<int64_t>& recorded_eods() const;

  // The samples in one epoch of all the split's sources; 0 if there is no such split.
  int64_t epoch_size(Split split) const;
  // The samples that can be read: those asked for, but each only once from a valid or test split
  // that has no weights.
  int64_t size(Split split) const;

  // The samples `first` to `first + count`, as int64 [count, seq_length + 1] on the CPU. The first
  // seq_length columns are inputs and the last seq_length are their targets.
  at::Tensor read(Split split, int64_t first, int64_t count) const;
  // Where a sample starts, as a user would look for it.
  std::string locate(Split split, int64_t sample) const;

  // Differs between data that give other train samples, wherever their files are. It covers every
  // document's length and every id, or an even spread of the ids of large token files.
  uint64_t fingerprint() const;
  // The one in checkpoints of format 1, which covers fewer ids.
  uint64_t fingerprint_of_format_1() const;

  // Lines that say what was left out.
  const std::vector<std::string>& notes() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// The first id by which the two mean different things, as "id 7 is 'a' here and 'b' there".
std::optional<std::string> first_difference(const Tokenizer& here, const Tokenizer& there);

// Reads all of a token file or a text, and says what it holds. Throws if an id is negative, or not
// below `vocab_size`.
std::string describe_tokens(const std::string& path,
                            const std::shared_ptr<const Tokenizer>& tokenizer = {},
                            std::optional<int64_t> vocab_size = {});

}  // namespace vitpar::data
