#include "vitpar/data/tokens.h"

#include <ATen/ops/empty.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "token_file.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"
#include "vitpar/data/order.h"

namespace vitpar::data {
namespace {

constexpr int64_t kByteVocabSize = 256;

// Training never sees a mock sample twice, and a whole evaluation pass stays short.
constexpr std::array<int64_t, 3> kMockTokenSamples{int64_t{1} << 40, 256, 256};

// The prefix of the .idx and .bin files that `path` names, or nothing if it names a text.
std::optional<std::string> indexed_prefix(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(path + ".idx", ignored)) {
    return path;
  }
  if (path.ends_with(".idx") || path.ends_with(".bin")) {
    return path.substr(0, path.rfind('.'));
  }
  require(std::filesystem::exists(path, ignored), "--data-path: there is no text file ", path,
          " and no token index ", path, ".idx");
  return std::nullopt;
}

}  // namespace

TokenData::TokenData(TokenOptions options)
    : options_(std::move(options)),
      weights_(options_.split),
      vocab_size_(options_.vocab_size.value_or(kByteVocabSize)) {
  require(options_.seq_length > 0, "--seq-length ", options_.seq_length, " must be positive");
  require(vocab_size_ > 0, "--vocab-size ", vocab_size_, " must be positive");
  require(options_.mock == options_.paths.empty(), "give either --data-path or --mock-data");
  if (options_.mock) {
    return;
  }
  require(options_.paths.size() == 1, "--data-path has ", options_.paths.size(),
          " values, but blends are not supported; give one text file or one .idx/.bin prefix");

  const std::string& path = options_.paths.front();
  const std::optional<std::string> prefix = indexed_prefix(path);
  is_bytes_ = !prefix;
  file_ = prefix ? open_indexed_file(*prefix) : open_text_file(path);
  require(is_bytes_ || options_.vocab_size, path,
          " holds token ids but not the size of their vocabulary; give --vocab-size");
  for (const Split split : kSplits) {
    positions_[index_of(split)] = file_->positions(weights_, split);
  }
}

int64_t TokenData::size(Split split) const {
  if (options_.mock) {
    return has(split) ? kMockTokenSamples[index_of(split)] : 0;
  }
  return std::max<int64_t>(positions_[index_of(split)].size() - 1, 0) / options_.seq_length;
}

void TokenData::require_samples(Split split) const {
  require(has(split), "--split ", options_.split, " has no ", name_of(split), " split");
  if (size(split) == 0) {
    throw InputError(concat("--split ", options_.split, " gives the ", name_of(split), " split ",
                            positions_[index_of(split)].size(), is_bytes_ ? " bytes" : " tokens",
                            " of ", options_.paths.front(),
                            ", and a sample needs more than --seq-length ", options_.seq_length,
                            "; use more data, a larger share in --split or a shorter sequence"));
  }
}

at::Tensor TokenData::read(Split split, int64_t first, int64_t count) const {
  require_samples(split);
  require(count >= 0, "TokenData::read: the count ", count, " is negative");
  const SampleOrder order(size(split), options_.seed, split);
  const Random mock(options_.seed, concat("data.mock.tokens.", name_of(split)));
  const int64_t length = options_.seq_length + 1;

  at::Tensor tokens = at::empty({count, length}, at::kLong);
  int64_t* row = tokens.data_ptr<int64_t>();
  for (int64_t i = 0; i < count; ++i, row += length) {
    const int64_t item = order(first + i);
    if (options_.mock) {
      for (int64_t j = 0; j < length; ++j) {
        row[j] = static_cast<int64_t>(mock.bits(item, j) % vocab_size_);
      }
      continue;
    }
    const int64_t begin = positions_[index_of(split)].begin + (item * options_.seq_length);
    file_->copy({begin, begin + length}, row);
    for (int64_t j = 0; j < length; ++j) {
      if (row[j] < 0 || row[j] >= vocab_size_) {
        throw InputError(concat(file_->locate(begin + j), ": the id ", row[j],
                                " is outside the vocabulary, 0 to ", vocab_size_ - 1,
                                "; check --vocab-size"));
      }
    }
  }
  return tokens;
}

}  // namespace vitpar::data
