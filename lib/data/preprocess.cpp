// Tokenizes chunks of the input on worker threads, and writes the results in input order.

#include "vitpar/data/preprocess.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <deque>
#include <future>
#include <list>
#include <numeric>
#include <set>
#include <thread>

#include "indexed_file.h"
#include "io/files.h"
#include "token_file.h"
#include "tokenizers.h"
#include "unicode.h"
#include "vitpar/core/error.h"
#include "vitpar/data/ahead.h"

namespace vitpar::data {
namespace {

constexpr size_t kLongestLine = size_t{1} << 30;

// A chunk of an input: whole lines of JSON, or a part of one text.
struct InputChunk {
  std::string path;
  int64_t first_line = 1;
  std::string text;
  bool is_json = false;
  bool is_last = false;
};

// What a chunk adds to one key's files.
struct EncodedChunk {
  Tokenizer::Ids ids;
  std::vector<size_t> ends;  // the offsets in `ids` at which documents end
};

class ChunkEncoder {
 public:
  ChunkEncoder(const Tokenizer& tokenizer, const PreprocessOptions& options)
      : tokenizer_(tokenizer), keys_(options.json_keys) {}

  std::vector<EncodedChunk> operator()(const InputChunk& chunk) const {
    std::vector<EncodedChunk> results(keys_.size());
    std::string_view rest = chunk.text;
    if (!chunk.is_json) {
      require(keys_ == std::vector<std::string>{"text"}, chunk.path,
              " is a plain text, which has no --json-keys");
      require_text_encoding(tokenizer_, chunk.path, rest, chunk.first_line);
      tokenizer_.append(rest, results[0].ids);
      results[0].ends.resize(chunk.is_last ? 1 : 0, results[0].ids.size());
      return results;
    }
    for (int64_t number = chunk.first_line; !rest.empty(); ++number) {
      std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      if (line.find_first_not_of(" \t") != std::string_view::npos) {
        encode_line(line, fmt::format("{}, line {}", chunk.path, number), results);
      }
    }
    return results;
  }

 private:
  void encode_line(std::string_view line, const std::string& place,
                   std::vector<EncodedChunk>& results) const {
    require(find_invalid_utf8(line) == std::string_view::npos, place,
            " is not UTF-8; convert the file, as with iconv");
    require(!line.starts_with('['), place,
            " holds array data; JSON Lines has one object on each line, as from jq -c '.[]'");
    const auto object = io::parse_json(place + ",", line);
    require(object.is_object(), place, " holds ", object.type_name(),
            " data; JSON Lines has one object on each line");
    for (size_t i = 0; i < keys_.size(); ++i) {
      const auto value = object.find(keys_[i]);
      if (value == object.end()) {
        throw InputError(
            fmt::format("{} has no key \"{}\"; --json-keys names another{}{}", place, keys_[i],
                        object.empty() ? "" : ", such as ",
                        object.empty() ? "" : printable(object.begin().key().substr(0, 80))));
      }
      require(value->is_string(), place, ": \"", keys_[i], "\" holds ", value->type_name(),
              " data, where a string is needed");
      const auto& text = value->get_ref<const std::string&>();
      // A lone surrogate parses as U+FFFD. A second parse tells it from a genuine U+FFFD.
      require(text.find("\uFFFD") == std::string::npos ||
                  io::parse_json(place, line, /*half_pair=*/'?').value(keys_[i], "") == text,
              place, ": \"", keys_[i],
              "\" holds half of a surrogate pair, such as a lone \\ud83d, which is no letter; "
              "remove it");
      tokenizer_.append(text, results[i].ids);
      results[i].ends.push_back(results[i].ids.size());
    }
  }

  const Tokenizer& tokenizer_;
  std::vector<std::string> keys_;
};

// Writes one key's files. Empty documents are dropped here, since a document may span chunks.
class DocumentWriter {
 public:
  DocumentWriter(const std::string& prefix, const Tokenizer::Info& tokenizer,
                 std::optional<int64_t> eod)
      : file_(prefix, tokenizer.vocab_size),
        opening_(tokenizer.prefix),
        closing_(tokenizer.suffix) {
    if (eod) {
      closing_.push_back(static_cast<int32_t>(*eod));
    }
  }

  void add(const EncodedChunk& chunk) {
    const std::span<const int32_t> ids = chunk.ids;
    size_t done = 0;
    for (const size_t end : chunk.ends) {
      extend(ids.subspan(done, end - done));
      done = end;
      if (std::exchange(is_open_, false)) {
        file_.append(closing_);
        file_.end_document();
      }
    }
    extend(ids.subspan(done));
  }

  IndexedWriter& file() { return file_; }

 private:
  void extend(std::span<const int32_t> ids) {
    if (!ids.empty() && !std::exchange(is_open_, true)) {
      file_.append(opening_);
    }
    file_.append(ids);
  }

  IndexedWriter file_;
  Tokenizer::Ids opening_, closing_;
  bool is_open_ = false;
};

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

// Calls `visit(chunk, bytes read so far)`.
template <typename Visit>
void for_each_chunk(const std::string& path, const Tokenizer& tokenizer,
                    const std::function<void()>& while_waiting, const Visit& visit) {
  PatientReader reader(path, while_waiting);
  std::string text;
  bool more = reader.read(text);
  const bool is_json = is_json_lines(path, text);
  // Only newly read text is searched for a cut, so that a text with no cut takes linear time.
  for (int64_t line = 1, searched = 0;; more = reader.read(text)) {
    const std::string_view fresh = std::string_view(text).substr(searched);
    const size_t within = is_json ? fresh.rfind('\n') + 1 : tokenizer.last_cut(fresh);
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

// Returns the file's size, or 0 for a pipe.
int64_t checked_input_size(const std::string& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  require(!error, "cannot read ", path, ": ", error.message());
  require(!is_directory(status), "--input ", path, " is a folder; name its files, as in ", path,
          "/*");
  return is_regular_file(status) ? static_cast<int64_t>(std::filesystem::file_size(path)) : 0;
}

}  // namespace

std::vector<std::string> preprocess(const Tokenizer& tokenizer, const PreprocessOptions& options,
                                    const std::function<void(const PreprocessProgress&)>& report) {
  const auto& keys = options.json_keys;
  require(!keys.empty() && std::set(keys.begin(), keys.end()).size() == keys.size(),
          "--json-keys needs a key, and each only once");
  require(options.eod.value_or(0) >= 0 && options.eod.value_or(0) < tokenizer.info().vocab_size,
          "--eod-id ", options.eod.value_or(0), " is not below the vocabulary size ",
          tokenizer.info().vocab_size);
  std::vector<int64_t> sizes;
  std::ranges::transform(options.inputs, std::back_inserter(sizes), checked_input_size);
  PreprocessProgress progress{.bytes = std::reduce(sizes.begin(), sizes.end())};

  std::vector<std::string> prefixes;
  std::list<DocumentWriter> writers;
  try {
    std::filesystem::create_directories(
        std::filesystem::absolute(options.output_prefix).parent_path());
    for (const std::string& key : keys) {
      prefixes.push_back(fmt::format("{}_{}_document", options.output_prefix, key));
      writers.emplace_back(prefixes.back(), tokenizer.info(), options.eod);
    }
  } catch (const std::exception& cause) {
    throw InputError(fmt::format("--output-prefix {}: {}", options.output_prefix, cause.what()));
  }

  const ChunkEncoder encoder(tokenizer, options);
  std::deque<std::future<std::vector<EncodedChunk>>> pending;
  Workers workers(options.workers);
  const auto tell = [&] {
    if (report) {
      report(progress);
    }
  };
  const auto write_until = [&](size_t left) {
    for (; pending.size() > left; pending.pop_front()) {
      const auto results = pending.front().get();
      progress.documents = progress.tokens = 0;
      for (size_t key = 0; DocumentWriter& writer : writers) {
        writer.add(results[key++]);
        progress.documents += writer.file().documents();
        progress.tokens += writer.file().tokens();
      }
      tell();
    }
  };
  for (size_t input = 0; input < sizes.size(); ++input) {
    const int64_t before = progress.bytes_read;
    for_each_chunk(options.inputs[input], tokenizer, tell, [&](InputChunk chunk, int64_t consumed) {
      pending.push_back(workers.start([&, own = std::move(chunk)] { return encoder(own); }));
      progress.bytes_read = before + consumed;
      write_until(size_t{3} * options.workers);
    });
  }
  write_until(0);
  for (DocumentWriter& writer : writers) {
    require(writer.file().documents() > 0, "the input holds no text");
  }
  for (DocumentWriter& writer : writers) {
    writer.file().commit();
  }
  for (const std::string& prefix : prefixes) {
    record_tokenizer(prefix, tokenizer, options.eod);
  }
  return prefixes;
}

}  // namespace vitpar::data
