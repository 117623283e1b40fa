// Cuts a file into chunks at line ends or between tokens, and parses the lines of JSON Lines.

#include "input_chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <thread>

#include "io/files.h"
#include "token_file.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr size_t kLongestLine = size_t{1} << 30;

// Opening or reading a pipe can block for ever, and cannot be interrupted, so both run on a
// detached thread. `meanwhile` is called while they block; if it throws, the thread is abandoned.
class PatientReader {
 public:
  PatientReader(std::string path, std::function<void()> meanwhile)
      : path_(std::move(path)), meanwhile_(std::move(meanwhile)) {}

  bool read(std::string& text) {
    std::packaged_task<std::optional<std::string>()> task([reader = reader_, path = path_] {
      std::string part;
      const bool more = (*reader ? **reader : reader->emplace(path)).read(part);
      return more ? std::optional(std::move(part)) : std::nullopt;
    });
    auto result = task.get_future();
    std::thread(std::move(task)).detach();
    while (result.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      meanwhile_();
    }
    const auto part = result.get();
    text += part.value_or("");
    return part.has_value();
  }

  int64_t bytes_consumed() const { return (*reader_)->bytes_consumed(); }

 private:
  std::string path_;
  std::function<void()> meanwhile_;
  std::shared_ptr<std::optional<io::TextReader>> reader_ =
      std::make_shared<std::optional<io::TextReader>>();
};

}  // namespace

void for_each_chunk(const std::string& path, const Tokenizer* tokenizer,
                    const std::function<void()>& while_waiting,
                    const std::function<void(InputChunk, int64_t)>& visit) {
  PatientReader reader(path, while_waiting);
  std::string text;
  bool more = reader.read(text);
  const bool is_json = tokenizer == nullptr || is_json_lines(path, text);
  // Only newly read text is searched for a cut, so that a text with no cut takes linear time.
  for (int64_t line = 1, searched = 0;; more = reader.read(text)) {
    const std::string_view fresh = std::string_view(text).substr(searched);
    const size_t within = is_json ? fresh.rfind('\n') + 1 : tokenizer->last_cut(fresh);
    if (const size_t cut = more ? searched + within : text.size(); within > 0 || !more) {
      InputChunk chunk{path, line, text.substr(0, cut), is_json, !more};
      line += std::ranges::count(chunk.text, '\n');
      text.erase(0, cut);
      visit(std::move(chunk), reader.bytes_consumed());
    }
    if (!more) {
      return;
    }
    require(text.size() <= kLongestLine, path, ", line ", line,
            " starts a document of over 1 GiB that must be encoded whole; split it");
    searched = std::ssize(text);
  }
}

void JsonLine::require_whole_letters(const std::string& key) const {
  // A lone surrogate parses as U+FFFD. A second parse tells it from a genuine U+FFFD.
  const bool has_escape =
      text.find("\\ud") != std::string_view::npos || text.find("\\uD") != std::string_view::npos;
  require(!has_escape || io::parse_json(place, text, /*half_pair=*/'?').at(key).dump() ==
                             object.at(key).dump(),
          place, ": \"", key,
          "\" holds half of a surrogate pair, such as a lone \\ud83d, which is no letter; "
          "remove it");
}

void for_each_json_line(const InputChunk& chunk,
                        const std::function<void(const JsonLine&)>& visit) {
  std::string_view rest = chunk.text;
  for (int64_t number = chunk.first_line; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.find_first_not_of(" \t") == std::string_view::npos) {
      continue;
    }
    const std::string place = fmt::format("{}, line {}", chunk.path, number);
    require(find_invalid_utf8(line) == std::string_view::npos, place,
            " is not UTF-8; convert the file, as with iconv");
    require(!line.starts_with('['), place,
            " holds array data; JSON Lines has one object on each line, as from jq -c '.[]'");
    require(line != "{", place,
            " starts an object of several lines; JSON Lines has one on each line, as from jq -c .");
    auto object = io::parse_json(place + ",", line);
    require(object.is_object(), place, " holds ", object.type_name(),
            " data; JSON Lines has one object on each line");
    visit({number, place, line, std::move(object)});
  }
}

}  // namespace vitpar::data
