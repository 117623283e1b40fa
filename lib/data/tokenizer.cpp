// Opens a tokenizer by its type. Also holds the Byte tokenizer and the reader of GPT-2's files.

#include "vitpar/data/tokenizer.h"

#include <filesystem>
#include <iterator>
#include <sstream>

#include "io/files.h"
#include "tokenizer_folder.h"
#include "tokenizers.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  // Text never holds a zero byte, so zero serves as the end-of-document token.
  ByteTokenizer() {
    info_ = {.type = "Byte", .vocab_size = 256, .eod = 0, .least_vocab_size = 256};
  }

  void append(std::string_view text, Ids& ids) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    ids.insert(ids.end(), bytes, bytes + text.size());
  }

  size_t last_cut(std::string_view text) const override { return text.size(); }

  std::string decode(std::span<const int64_t> ids) const override {
    std::string text;
    for (const int64_t id : ids) {
      text.append(id >= 0 && id < info_.vocab_size ? 1 : 0, static_cast<char>(id));
    }
    return text;
  }

  std::string name_of(int64_t id) const override {
    return id >= 0 && id < info_.vocab_size ? byte_letters()[id] : "";
  }

  std::string to_json() const override {
    nlohmann::json vocabulary;
    for (const std::string& letter : byte_letters()) {
      const size_t id = vocabulary.size();
      vocabulary[letter] = id;
    }
    return gpt2_json(vocabulary, nlohmann::json::array());
  }
};

std::shared_ptr<const Tokenizer> open_gpt2(const TokenizerOptions& options) {
  require(!options.vocab_file.empty() && !options.merge_file.empty(),
          "--tokenizer-type GPT2BPETokenizer needs --vocab-file and --merge-file");
  const auto vocabulary = parse_vocabulary(options.vocab_file, io::read_file(options.vocab_file));
  const auto merges =
      parse_merges(options.merge_file, io::TextReader(options.merge_file).read_all(),
                   options.vocab_file, vocabulary);
  require(!merges.empty(), options.merge_file, " has no merges");
  return open_json_tokenizer(options.vocab_file, gpt2_json(vocabulary, merges));
}

}  // namespace

nlohmann::json parse_vocabulary(const std::string& path, std::string_view text) {
  auto vocabulary = io::parse_json(path, text);
  require(vocabulary.is_object() && !vocabulary.empty() && vocabulary.front().is_number(), path,
          " does not map tokens to ids; a tokenizer.json needs --tokenizer-type HFTokenizer");
  return vocabulary;
}

nlohmann::json parse_merges(const std::string& path, const std::string& text,
                            const std::string& vocabulary_path, const nlohmann::json& vocabulary) {
  auto merges = nlohmann::json::array();
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream stream(line);
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    ++number;
    if (!words.empty() && !line.starts_with("#version")) {
      require(words.size() == 2 && vocabulary.contains(words[0]) && vocabulary.contains(words[1]) &&
                  vocabulary.contains(words[0] + words[1]),
              path, ", line ", number, ": this is not a merge of two tokens of ", vocabulary_path);
      merges.push_back(words[0] + " " + words[1]);
    }
  }
  return merges;
}

const std::array<std::string, 256>& byte_letters() {
  static const auto kLetters = [] {
    std::array<std::string, 256> letters;
    int spare = 256;  // unprintable bytes get the code points from here on
    for (int byte = 0; byte < 256; ++byte) {
      const bool shows = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letters[byte] = utf8_of(shows ? byte : spare++);
    }
    return letters;
  }();
  return kLetters;
}

std::string to_byte_letters(std::string_view bytes) {
  std::string letters;
  for (const uint8_t byte : bytes) {
    letters += byte_letters()[byte];
  }
  return letters;
}

std::optional<std::string> from_byte_letters(std::string_view letters) {
  static const auto kBytes = [] {
    std::array<int, 512> bytes{};
    bytes.fill(-1);
    for (int byte = 0; byte < 256; ++byte) {
      bytes[first_letter(byte_letters()[byte]).code] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  while (!letters.empty()) {
    const auto [code, size] = first_letter(letters);
    if (code < 0 || code >= std::ssize(kBytes) || kBytes[code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kBytes[code]);
    letters.remove_prefix(size);
  }
  return bytes;
}

std::string gpt2_json(const nlohmann::json& vocabulary, const nlohmann::json& merges) {
  const nlohmann::json bytes{{"type", "ByteLevel"},
                             {"add_prefix_space", false},
                             {"trim_offsets", true},
                             {"use_regex", true}};
  return nlohmann::json{{"version", "1.0"},
                        {"added_tokens", nlohmann::json::array()},
                        {"pre_tokenizer", bytes},
                        {"decoder", bytes},
                        {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merges}}}}
      .dump();
}

std::shared_ptr<const Tokenizer> Tokenizer::open(const TokenizerOptions& options) {
  if (options.type == "Byte") {
    return std::make_shared<ByteTokenizer>();
  }
  if (options.type == "GPT2BPETokenizer") {
    return open_gpt2(options);
  }
  const std::filesystem::path path = options.model.empty() ? options.vocab_file : options.model;
  require(options.type == "HFTokenizer" || options.type == "GPTSentencePieceTokenizer",
          "there is no tokenizer type ", options.type);
  require(!path.empty(), "--tokenizer-type ", options.type, " needs --tokenizer-model");
  if (options.type != "HFTokenizer") {
    return open_sentencepiece(path, io::read_file(path));
  }
  std::error_code ignored;
  if (!is_directory(path, ignored)) {
    require(
        path.extension() != ".model", path.string(),
        " is no tokenizer.json; give its folder, or --tokenizer-type GPTSentencePieceTokenizer");
    return open_lone_json(path);
  }
  auto tokenizer = open_tokenizer_folder(TokenizerFolder(path));
  require(tokenizer != nullptr, path.string(),
          " has no tokenizer.json, tokenizer.model, spiece.model, vocab.json or vocab.txt");
  return tokenizer;
}

std::shared_ptr<const Tokenizer> reopen_tokenizer(const std::string& type, const std::string& path,
                                                  std::string file) {
  if (type == "HFTokenizer") {
    return open_json_tokenizer(path, std::move(file));
  }
  if (type == "GPTSentencePieceTokenizer") {
    return open_sentencepiece(path, std::move(file));
  }
  require(type == "Byte", path, " names the tokenizer type '", printable(type.substr(0, 80)),
          "', which this vitpar does not know");
  return Tokenizer::open();
}

std::string printable(const std::string& bytes) {
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const auto [letter, size] = first_letter(rest);
    const bool control =
        (letter < ' ' && letter != '\n' && letter != '\t') || (letter >= 0x7F && letter < 0xA0);
    text += control ? "?" : rest.substr(0, size);
    rest.remove_prefix(size);
  }
  return text;
}

}  // namespace vitpar::data
