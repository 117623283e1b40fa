#include "vitpar/data/tokenizer.h"

#include <filesystem>
#include <sstream>

#include "files.h"
#include "tokenizers.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  // No text holds a zero byte, so that can end a document.
  ByteTokenizer() { info_ = {.type = "Byte", .vocab_size = 256, .eod = 0}; }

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
  const auto vocabulary = parse_json(options.vocab_file, read_file(options.vocab_file));
  require(vocabulary.is_object() && !vocabulary.empty() && vocabulary.front().is_number(),
          options.vocab_file,
          " does not map tokens to ids; a tokenizer.json needs --tokenizer-type HFTokenizer");
  auto merges = nlohmann::json::array();
  std::istringstream lines(TextReader(options.merge_file).read_all());
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream stream(line);
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    ++number;
    if (!words.empty() && !line.starts_with("#version")) {
      require(words.size() == 2 && vocabulary.contains(words[0]) && vocabulary.contains(words[1]) &&
                  vocabulary.contains(words[0] + words[1]),
              options.merge_file, ", line ", number, ": this is not a merge of two tokens of ",
              options.vocab_file);
      merges.push_back(words[0] + " " + words[1]);
    }
  }
  require(!merges.empty(), options.merge_file, " has no merges");
  return open_byte_level_bpe(options.vocab_file, gpt2_json(vocabulary, merges));
}

}  // namespace

const std::array<std::string, 256>& byte_letters() {
  static const auto kLetters = [] {
    std::array<std::string, 256> letters;
    int spare = 256;  // the bytes that would not show take the letters from here on
    for (int byte = 0; byte < 256; ++byte) {
      const bool shows = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letters[byte] = utf8_of(shows ? byte : spare++);
    }
    return letters;
  }();
  return kLetters;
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
  std::string path = options.model.empty() ? options.vocab_file : options.model;
  require(options.type == "HFTokenizer" || options.type == "GPTSentencePieceTokenizer",
          "there is no tokenizer type ", options.type);
  require(!path.empty(), "--tokenizer-type ", options.type, " needs --tokenizer-model");
  if (options.type != "HFTokenizer") {
    return open_sentencepiece(path);
  }
  std::error_code ignored;
  path += std::filesystem::is_directory(path, ignored) ? "/tokenizer.json" : "";
  return open_byte_level_bpe(path, read_file(path));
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

std::shared_ptr<const Tokenizer> recorded_tokenizer(const std::string& /*prefix*/) {
  return nullptr;
}

}  // namespace vitpar::data
