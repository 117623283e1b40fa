#pragma once

// Token datasets for a GPT: token files, texts or weighted blends of them, cut into samples.

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <functional>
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
  // An alternative to `paths` and `split`: a list like `paths` for each split that exists.
  std::array<std::vector<std::string>, 3> split_paths;

  int64_t seq_length = 0;
  uint64_t seed = 1234;
  // How many samples of each split will be read, over as many epochs as that takes. Default: one
  // epoch. 0: none, and the split is left out.
  std::array<std::optional<int64_t>, 3> samples;
  // The train order depends on the length of the run. A run that has been lengthened since it began
  // gives its original number of samples here, and so keeps its order.
  std::optional<int64_t> planned_samples;
  // For a run that counts in epochs, in place of the first of `samples`: returns how many train
  // samples will be read, given those of one epoch. Each epoch is then shuffled on its own.
  std::function<int64_t(int64_t)> samples_by_epochs;

  // Default: the tokenizer that `preprocess` recorded beside the token files; for a text, Byte.
  std::shared_ptr<const Tokenizer> tokenizer;
  std::optional<int64_t> vocab_size;  // default: the tokenizer's, or 256 for bytes and mock tokens
  std::string cache_path;             // of the sample tables; default: beside the data
  bool counts_only = false;           // check and count the files, but build no sample tables
  bool mock = false;                  // uniform random ids in place of files

  // Whether a valid or test split whose samples are all wanted is read in file order, each token
  // once. The last sample of each file is padded with kNoToken.
  bool reads_whole_splits = false;
  bool splits_are_optional = false;  // whether a valid or test share that is too small is left out
  bool text_may_be_bytes = true;     // false if the model's ids already stand for other tokens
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
  // The number of samples that can be read. It is the number asked for, but at most one epoch for a
  // valid or test split without blend weights.
  int64_t size(Split split) const;

  // The samples `first` to `first + count`, as int64 [count, seq_length + 1] on the CPU. The first
  // seq_length columns are inputs and the last seq_length are their targets.
  at::Tensor read(Split split, int64_t first, int64_t count) const;
  // The file and position at which a sample starts, for messages.
  std::string locate(Split split, int64_t sample) const;

  // A hash that identifies the train data, wherever it is stored. It covers every document's length
  // and every id, or for large token files an evenly spaced subset of the ids.
  uint64_t fingerprint() const;
  // The fingerprint that checkpoints of format 1 store, which covers fewer ids.
  uint64_t fingerprint_of_format_1() const;

  // Lines that say what was left out.
  const std::vector<std::string>& notes() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// Describes the first id on which two tokenizers differ, as "id 7 is 'a' here and 'b' there".
std::optional<std::string> first_difference(const Tokenizer& here, const Tokenizer& there);

// Reads all of a token file or a text, and says what it holds. Throws if an id is negative, or not
// below `vocab_size`.
std::string describe_tokens(const std::string& path,
                            const std::shared_ptr<const Tokenizer>& tokenizer = {},
                            std::optional<int64_t> vocab_size = {});

}  // namespace vitpar::data
