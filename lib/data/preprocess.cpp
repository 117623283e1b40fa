// Tokenizes chunks of the input on worker threads, and writes the results in input order.

#include "vitpar/data/preprocess.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <deque>
#include <future>
#include <list>
#include <numeric>
#include <set>

#include "indexed_file.h"
#include "input_chunks.h"
#include "io/files.h"
#include "token_file.h"
#include "tokenizers.h"
#include "vitpar/core/error.h"
#include "vitpar/data/ahead.h"

namespace vitpar::data {
namespace {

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
    if (!chunk.is_json) {
      require(keys_ == std::vector<std::string>{"text"}, chunk.path,
              " is a plain text, which has no --json-keys");
      require_text_encoding(tokenizer_, chunk.path, chunk.text, chunk.first_line);
      tokenizer_.append(chunk.text, results[0].ids);
      results[0].ends.resize(chunk.is_last ? 1 : 0, results[0].ids.size());
      return results;
    }
    for_each_json_line(chunk, [&](const JsonLine& line) { encode_line(line, results); });
    return results;
  }

 private:
  void encode_line(const JsonLine& line, std::vector<EncodedChunk>& results) const {
    const auto& [place, object] = std::tie(line.place, line.object);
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
      line.require_whole_letters(keys_[i]);
      tokenizer_.append(value->get_ref<const std::string&>(), results[i].ids);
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
    for_each_chunk(
        options.inputs[input], &tokenizer, tell, [&](InputChunk chunk, int64_t consumed) {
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
