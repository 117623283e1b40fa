// Reads a plain text as a token file, and tells texts, JSON Lines and token files apart.

#include <fmt/format.h>

#include <algorithm>

#include "io/files.h"
#include "token_file.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// A text's size is limited because every rank tokenizes it and keeps its own copy.
constexpr size_t kLargestText = size_t{1} << 28;

class TextFile final : public TokenFile {
 public:
  TextFile(const std::string& path, std::shared_ptr<const Tokenizer> tokenizer)
      : path_(path), tokenizer_(std::move(tokenizer)) {
    constexpr const char* kHow = "; make token files of it with vitpar preprocess";
    // This refuses a pipe, which the ranks would share.
    io::MappedFile{path};  // NOLINT(bugprone-unused-raii)
    io::TextReader reader(path);
    std::string text;
    while (reader.read(text)) {
      require(text.size() <= kLargestText, path, " is a text of over 256 MiB", kHow);
    }
    require(!text.empty(), path, " is empty");
    require(!is_json_lines(path, text), path, " is JSON Lines", kHow,
            ", or give --sft if it holds conversations, or name it .txt to train on it as it is");
    require_text_encoding(*tokenizer_, path, text);
    ids_ = tokenizer_->encode(text);
  }

  int64_t documents() const override { return 1; }
  int64_t start(int64_t document) const override { return document * std::ssize(ids_); }
  uint64_t shape_fingerprint() const override { return scramble(ids_.size()); }
  std::string format() const override { return "a text"; }
  bool is_in_memory() const override { return true; }

  void copy(Span positions, int64_t* out) const override {
    std::copy(ids_.begin() + positions.begin, ids_.begin() + positions.end, out);
  }

  int64_t extreme_id(Span positions) const override {
    return extreme_among<int32_t>(&ids_[positions.begin], positions.size());
  }

  std::string locate(int64_t position) const override {
    const std::vector<int64_t> before(ids_.begin(), ids_.begin() + position);
    return fmt::format("{}, line {}", path_,
                       1 + std::ranges::count(tokenizer_->decode(before), '\n'));
  }

 private:
  std::string path_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  Tokenizer::Ids ids_;
};

}  // namespace

std::optional<std::string> indexed_prefix(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(path + ".idx", ignored)) {
    return path;
  }
  if (path.ends_with(".idx") || path.ends_with(".bin")) {
    return path.substr(0, path.rfind('.'));
  }
  const bool lacks_suffix = std::filesystem::exists(path + "_text_document.idx", ignored);
  require(std::filesystem::exists(path, ignored), "there is no text file ", path,
          " and no token index ", path, ".idx",
          lacks_suffix ? fmt::format("; did you mean {}_text_document?", path) : "");
  return std::nullopt;
}

std::shared_ptr<const TokenFile> open_token_file(
    const std::string& path, const std::shared_ptr<const Tokenizer>& tokenizer) {
  if (const auto prefix = indexed_prefix(path)) {
    return open_indexed_file(*prefix);
  }
  return std::make_shared<TextFile>(path, tokenizer ? tokenizer : Tokenizer::open());
}

bool is_json_lines(const std::string& path, std::string_view text) {
  std::filesystem::path name = io::lower_case(path);
  name = name.extension() == ".gz" ? name.stem() : name;
  const auto extension = name.extension();
  // Editors and browsers add .txt to a name that they do not know.
  const auto kind = extension == ".txt" ? name.stem().extension() : extension;
  if (kind == ".jsonl" || kind == ".json" || kind == ".ndjson") {
    return true;
  }
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return extension != ".txt" && (text.starts_with("{\"") || text.starts_with("{ \""));
}

void require_text_encoding(const Tokenizer& tokenizer, const std::string& path,
                           std::string_view text, int64_t first_line) {
  const size_t at =
      tokenizer.info().type == "Byte" ? std::string_view::npos : find_invalid_utf8(text);
  if (at != std::string_view::npos) {
    throw InputError(fmt::format("{}, line {} is not UTF-8; convert the file, as with iconv", path,
                                 first_line + std::ranges::count(text.substr(0, at), '\n')));
  }
}

}  // namespace vitpar::data
