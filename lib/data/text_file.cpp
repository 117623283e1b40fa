#include <algorithm>
#include <string_view>

#include "mapped_file.h"
#include "token_file.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// People save over a small text while it trains, and reading a map of it would then crash.
constexpr size_t kLargestCopy = size_t{64} << 20;

// Any bytes would train, so a file that is plainly not text has to be refused here.
void require_text(const std::string& path, std::string_view text) {
  constexpr size_t kProbeBytes = 4096;
  require(!text.empty(), path, " is empty");
  require(!text.starts_with("\x1F\x8B"), path, " is compressed with gzip; unpack it with gunzip");
  require(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), path,
          " is UTF-16 or UTF-32 text; save it as UTF-8");
  const size_t zero = text.substr(0, kProbeBytes).find('\0');
  require(zero == std::string_view::npos, path, " has a zero byte at offset ", zero,
          ", so it is binary, compressed or UTF-16; --data-path takes UTF-8 text or an .idx/.bin "
          "prefix");
}

std::string with_unix_line_ends(std::string_view text) {
  std::string clean;
  clean.reserve(text.size());
  char previous = 0;
  for (const char letter : text) {
    if (letter != '\n' || previous != '\r') {
      clean += letter == '\r' ? '\n' : letter;
    }
    previous = letter;
  }
  return clean;
}

class TextFile final : public TokenFile {
 public:
  explicit TextFile(const std::string& path) : path_(path), file_(path), text_(file_.bytes()) {
    if (text_.starts_with(kByteOrderMark)) {
      text_.remove_prefix(kByteOrderMark.size());
    }
    require_text(path_, text_);
    if (text_.find('\r') != std::string_view::npos) {
      copy_ = with_unix_line_ends(text_);
      text_ = copy_;
    } else if (text_.size() <= kLargestCopy) {
      copy_ = text_;
      text_ = copy_;
    }
  }

  Span positions(const SplitWeights& weights, Split split) const override {
    return weights.range(split, std::ssize(text_));
  }

  void copy(Span positions, int64_t* out) const override {
    std::transform(text_.begin() + positions.begin, text_.begin() + positions.end, out,
                   [](char letter) { return static_cast<uint8_t>(letter); });
  }

  std::string locate(int64_t position) const override {
    return concat(path_, ", line ", 1 + std::count(text_.begin(), text_.begin() + position, '\n'));
  }

 private:
  std::string path_;
  MappedFile file_;
  std::string copy_;
  std::string_view text_;  // in file_ or in copy_
};

}  // namespace

std::unique_ptr<TokenFile> open_text_file(const std::string& path) {
  return std::make_unique<TextFile>(path);
}

}  // namespace vitpar::data
