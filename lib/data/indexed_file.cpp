// Reads Megatron-LM's .idx and .bin files through memory maps, after checking that they agree.

#include "indexed_file.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <ranges>
#include <string_view>

#include "token_file.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

template <typename T>
T load_unaligned(const char* array, int64_t index = 0) {
  T value;
  std::memcpy(&value, array + (index * int64_t{sizeof(T)}), sizeof(T));
  return value;
}

struct TokenType {
  int64_t bytes = 0;
  void (*widen)(std::string_view tokens, Span positions, int64_t* out) = nullptr;
  int64_t (*extreme)(const void* ids, int64_t count) = nullptr;

  template <typename T>
  static TokenType of() {
    return {sizeof(T),
            [](std::string_view tokens, Span positions, int64_t* out) {
              for (int64_t i = positions.begin; i < positions.end; ++i) {
                *out++ = int64_t{load_unaligned<T>(&tokens[i * sizeof(T)])};
              }
            },
            extreme_among<T>};
  }
};

TokenType token_type(const std::string& path, int code) {
  switch (code) {
    case 1:
      return TokenType::of<uint8_t>();
    case 2:
      return TokenType::of<int8_t>();
    case 3:
      return TokenType::of<int16_t>();
    case 4:
      return TokenType::of<int32_t>();
    case 5:
      return TokenType::of<int64_t>();
    case 8:
      return TokenType::of<uint16_t>();
    default:
      throw InputError(fmt::format(
          "{} has the type code {}; token ids need an integer type, with a code of 1 to 5 or 8",
          path, code));
  }
}

class IndexedFile final : public TokenFile {
 public:
  explicit IndexedFile(const std::string& prefix)
      : index_path_(prefix + ".idx"),
        tokens_path_(prefix + ".bin"),
        index_(index_path_),
        tokens_(tokens_path_) {
    read_header();
    // A fast parallel pass accepts a sound file. Otherwise a slow pass finds the error to report.
    if (!sequences_tile()) {
      check_offsets();
    }
  }

  int64_t documents() const override { return sequences_; }
  uint64_t shape_fingerprint() const override { return fingerprint_; }
  std::string format() const override {
    return fmt::format("Megatron-LM token files, with ids of {} bits", 8 * type_.bytes);
  }

  int64_t start(int64_t sequence) const override {
    return offset_of(sequence) >> std::countr_zero(static_cast<uint64_t>(type_.bytes));
  }

  void copy(Span positions, int64_t* out) const override {
    type_.widen(tokens_.bytes(), positions, out);
  }

  int64_t extreme_id(Span positions) const override {
    return type_.extreme(&tokens_.bytes()[positions.begin * type_.bytes], positions.size());
  }

  std::string locate(int64_t position) const override {
    const int64_t sequence =
        *std::ranges::partition_point(std::views::iota(int64_t{0}, sequences_),
                                      [&](int64_t i) { return start(i + 1) <= position; });
    return fmt::format("{}, token {} of sequence {}", tokens_path_, position - start(sequence),
                       sequence);
  }

 private:
  void read_header() {
    const std::string_view bytes = index_.bytes();
    require(bytes.starts_with(kIndexMagic), index_path_,
            " is not a Megatron-LM index: it does not start with MMIDIDX");
    require(bytes.size() >= kIndexHeaderBytes, index_path_, " ends within its header");
    const auto version = load_unaligned<uint64_t>(&bytes[kVersionAt]);
    require(version == 1, index_path_, " has version ", version, "; only version 1 is known");
    type_ = token_type(index_path_, static_cast<uint8_t>(bytes[kTypeAt]));

    const auto sequences = load_unaligned<uint64_t>(&bytes[kSequenceCountAt]);
    const auto documents = load_unaligned<uint64_t>(&bytes[kDocumentCountAt]);
    const uint64_t body = bytes.size() - kIndexHeaderBytes;
    // Each count is bounded first, so that the sum cannot wrap.
    require(sequences <= body / 12 && documents <= body / 8 &&
                (12 * sequences) + (8 * documents) == body,
            index_path_, " is cut short or damaged: its ", bytes.size(), " bytes do not fit ",
            sequences, " sequences and ", documents, " document boundaries");
    sequences_ = static_cast<int64_t>(sequences);
    lengths_ = bytes.data() + kIndexHeaderBytes;
    offsets_ = lengths_ + (4 * sequences_);
  }

  bool sequences_tile() {
    std::atomic<uint64_t> sum = 0;
    std::atomic<bool> sound = sequences_ > 0 && offset_of(0) == 0 && !tokens_.bytes().empty();
    at::parallel_for(0, sequences_, 1 << 20, [&](int64_t begin, int64_t end) {
      uint64_t hash = 0;
      bool fits = true;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t length = load_unaligned<int32_t>(lengths_, i);
        fits = fits && length >= 0 &&
               static_cast<uint64_t>(offset_of(i)) + length * type_.bytes ==
                   static_cast<uint64_t>(offset_of(i + 1));
        hash += scramble((static_cast<uint64_t>(i) << 32) + length);
      }
      sum += hash;
      if (!fits) {
        sound = false;
      }
    });
    fingerprint_ = sum;
    return sound;
  }

  // The sequences must tile the .bin file, which is then one stream.
  void check_offsets() const {
    const int64_t available = std::ssize(tokens_.bytes());
    int64_t used = 0;
    for (int64_t i = 0; i < sequences_; ++i) {
      const auto length = load_unaligned<int32_t>(lengths_, i);
      const auto offset = load_unaligned<int64_t>(offsets_, i);
      require(length >= 0, index_path_, " is damaged: sequence ", i, " has length ", length);
      require(offset == used, index_path_, " is damaged: sequence ", i, " starts at byte ", offset,
              ", but those before it end at byte ", used);
      used += length * type_.bytes;
      require(used <= available, tokens_path_, " is cut short, or does not belong to ", index_path_,
              ": it has ", available, " bytes, and sequence ", i, " ends at byte ", used);
    }
    require(used == available, tokens_path_, " does not belong to ", index_path_, ": it has ",
            available, " bytes, and the index covers ", used);
    require(used > 0, tokens_path_, " is empty");
  }

  int64_t offset_of(int64_t sequence) const {
    return sequence == sequences_ ? std::ssize(tokens_.bytes())
                                  : load_unaligned<int64_t>(offsets_, sequence);
  }

  std::string index_path_;
  std::string tokens_path_;
  io::MappedFile index_;
  io::MappedFile tokens_;
  TokenType type_;
  int64_t sequences_ = 0;
  uint64_t fingerprint_ = 0;
  const char* lengths_ = nullptr;
  const char* offsets_ = nullptr;
};

}  // namespace

std::shared_ptr<const TokenFile> open_indexed_file(const std::string& prefix) {
  return std::make_shared<IndexedFile>(prefix);
}

}  // namespace vitpar::data
