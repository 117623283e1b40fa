#include <bit>
#include <cstring>
#include <string_view>

#include "mapped_file.h"
#include "token_file.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

// An .idx file is this header, then int32 lengths[S], int64 byte offsets[S], int64 documents[D].
constexpr std::string_view kIndexMagic{"MMIDIDX\0\0", 9};
constexpr size_t kVersionAt = 9;
constexpr size_t kTypeAt = 17;
constexpr size_t kSequenceCountAt = 18;  // S
constexpr size_t kDocumentCountAt = 26;  // D
constexpr size_t kIndexHeaderBytes = 34;

template <typename T>
T load_unaligned(const char* array, int64_t index = 0) {
  T value;
  std::memcpy(&value, array + (index * int64_t{sizeof(T)}), sizeof(T));
  return value;
}

struct TokenType {
  int64_t bytes = 0;
  void (*widen)(std::string_view tokens, Span positions, int64_t* out) = nullptr;

  template <typename T>
  static TokenType of() {
    return {sizeof(T), [](std::string_view tokens, Span positions, int64_t* out) {
              for (int64_t i = positions.begin; i < positions.end; ++i) {
                *out++ = int64_t{load_unaligned<T>(&tokens[i * sizeof(T)])};
              }
            }};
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
      throw InputError(concat(path, " has the type code ", code,
                              "; token ids need an integer type, with a code of 1 to 5 or 8"));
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
    check_offsets();
  }

  Span positions(const SplitWeights& weights, Split split) const override {
    if (sequences_ == 1) {
      return weights.range(split, start(1));
    }
    const Span sequences = weights.range(split, sequences_);
    return {start(sequences.begin), start(sequences.end)};
  }

  void copy(Span positions, int64_t* out) const override {
    type_.widen(tokens_.bytes(), positions, out);
  }

  std::string locate(int64_t position) const override {
    int64_t sequence = 0;
    while (start(sequence + 1) <= position) {
      ++sequence;
    }
    return concat(tokens_path_, ", token ", position - start(sequence), " of sequence ", sequence);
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

  // The position of a sequence's first token. One past the last sequence is the stream's end.
  int64_t start(int64_t sequence) const {
    const int64_t offset = sequence == sequences_ ? std::ssize(tokens_.bytes())
                                                  : load_unaligned<int64_t>(offsets_, sequence);
    return offset / type_.bytes;
  }

  std::string index_path_;
  std::string tokens_path_;
  MappedFile index_;
  MappedFile tokens_;
  TokenType type_;
  int64_t sequences_ = 0;
  const char* lengths_ = nullptr;
  const char* offsets_ = nullptr;
};

}  // namespace

std::unique_ptr<TokenFile> open_indexed_file(const std::string& prefix) {
  return std::make_unique<IndexedFile>(prefix);
}

}  // namespace vitpar::data
