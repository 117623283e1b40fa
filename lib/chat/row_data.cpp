// Encodes the files of --sft on worker threads, and accounts for every row.

#include "row_data.h"

#include <fmt/format.h>

#include <deque>

#include "data/token_file.h"
#include "io/files.h"
#include "vitpar/core/error.h"
#include "vitpar/data/ahead.h"

namespace vitpar::chat {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::vector<Row> read_rows(const RowEncoder& encoder, const std::string& path, int workers,
                           const std::vector<int64_t>& lines) {
  std::error_code ignored;
  require(std::filesystem::exists(path, ignored) ||
              path.find_first_not_of("0123456789.") != std::string::npos,
          "--sft takes no weights, such as ", path, "; name a file twice to train on it twice");
  // This refuses a pipe, which the ranks would share.
  io::MappedFile{path};  // NOLINT(bugprone-unused-raii)
  const auto encode = [&](const data::InputChunk& chunk) {
    std::vector<Row> own;
    data::for_each_json_line(chunk, [&](const data::JsonLine& line) {
      if (lines.empty() || std::ranges::count(lines, line.number) > 0) {
        own.push_back(encoder(line));
      }
    });
    return own;
  };
  std::vector<Row> rows;
  std::deque<std::future<std::vector<Row>>> pending;
  data::Workers pool(workers);
  const auto collect_until = [&](size_t left) {
    for (; pending.size() > left; pending.pop_front()) {
      std::ranges::move(pending.front().get(), std::back_inserter(rows));
    }
  };
  data::for_each_chunk(
      path, nullptr, [] {},
      [&](data::InputChunk chunk, int64_t /*bytes*/) {
        pending.push_back(pool.start([&, own = std::move(chunk)] { return encode(own); }));
        collect_until(size_t{3} * workers);
      });
  collect_until(0);
  require(!rows.empty() || !lines.empty(), path, " has no rows");
  return rows;
}

RowData::RowData(const RowEncoder& encoder, const RowOptions& options) : options_(options) {
  const auto read = [&](const std::string& path, const std::string& shares) {
    const data::SplitWeights weights(shares);
    auto rows = read_rows(encoder, path, options.workers);
    files_.push_back(path);
    for (const data::Split split : data::kSplits) {
      const Span share = weights.range(split, std::ssize(rows));
      for (int64_t i = share.begin; i < share.end; ++i) {
        add(std::move(rows[i]), static_cast<int32_t>(files_.size() - 1), parts_[index_of(split)]);
      }
    }
  };
  for (const std::string& path : options.paths) {
    read(path, options.split);
  }
  for (const data::Split split : data::kSplits) {
    for (const std::string& path : options.split_paths[index_of(split)]) {
      read(path, std::array{"1", "0,1", "0,0,1"}[index_of(split)]);
    }
    Part& part = parts_[index_of(split)];
    require(part.rows > 0 || options.paths.empty() || !data::SplitWeights(options.split).has(split),
            "--split ", options.split, " gives the ", name_of(split),
            " split no row; make its share larger, or 0");
    require(part.rows == 0 || !part.passages.empty(), "no ", name_of(split),
            " row fits in --seq-length ", options.seq_length, "; the longest needs ", part.longest);
    std::vector<int64_t> lengths;
    std::ranges::transform(part.passages, std::back_inserter(lengths), &Passage::length);
    part.packing =
        std::make_unique<Packing>(std::move(lengths), options.seq_length, options.seed, split);
  }
}

void RowData::add(Row row, int32_t file, Part& part) {
  auto& passages = row.passages;
  has_form_[static_cast<size_t>(row.form)] = true;
  int64_t length = 0;
  for (Passage& passage : passages) {
    passage.file = file;
    length = std::max(length, passage.length());
  }
  ++part.rows;
  part.longest = std::max(part.longest, length);
  part.relabelled_rows += passages[0].other_labels.empty() ? 0 : 1;
  if (length > options_.seq_length) {
    require(options_.long_rows != "error", locate(passages[0]), ": the row needs --seq-length ",
            length, ", and that is ", options_.seq_length);
    part.first_long = part.first_long.empty() ? locate(passages[0]) : part.first_long;
    for (Passage& passage : passages) {
      passage.cut(options_.long_rows == "cut" ? options_.seq_length : 0);
    }
    std::erase_if(passages, [](const Passage& passage) { return passage.ids.empty(); });
    ++(passages.empty() ? part.skipped_rows : part.cut_rows);
  }
  part.split_rows += passages.size() > 1 ? 1 : 0;
  std::ranges::move(passages, std::back_inserter(part.passages));
}

int64_t RowData::size(data::Split split) const { return parts_[index_of(split)].packing->size(); }

std::vector<const Passage*> RowData::sample(data::Split split, int64_t number) const {
  const Part& part = parts_[index_of(split)];
  std::vector<const Passage*> passages;
  for (const int64_t item : part.packing->items_of(number)) {
    passages.push_back(&part.passages[item]);
  }
  return passages;
}

std::string RowData::locate(const Passage& passage) const {
  return fmt::format("{}, line {}", files_[passage.file], passage.line);
}

uint64_t RowData::fingerprint() const {
  uint64_t hash = 0;
  for (const Passage& passage : parts_[index_of(data::Split::train)].passages) {
    hash = data::scramble(hash + passage.ids.size());
    for (int64_t i = 0; i <= passage.length(); ++i) {
      hash = data::scramble(hash + (static_cast<uint64_t>(passage.ids[i]) << 32) +
                            static_cast<uint32_t>(passage.label(i)));
    }
  }
  return hash;
}

std::vector<std::string> RowData::describe() const {
  std::vector<std::string> lines;
  for (const data::Split split : data::kSplits) {
    const Part& part = parts_[index_of(split)];
    if (part.rows == 0) {
      continue;
    }
    int64_t positions = 0, targets = 0;
    for (const Passage& passage : part.passages) {
      positions += passage.length();
      targets += passage.targets();
    }
    lines.push_back(fmt::format("{}: {} with {} tokens, {} of them trained, fill {:.1f}% of {}",
                                name_of(split), counted(part.rows - part.skipped_rows, "row"),
                                positions + std::ssize(part.passages), targets,
                                100 * static_cast<double>(positions) /
                                    static_cast<double>(size(split) * options_.seq_length),
                                counted(size(split), "sample")));
    if (!part.first_long.empty()) {
      lines.push_back(fmt::format(
          "{}: {} of {} too long for --seq-length {}: {} skipped, {} cut. The first is {}; the "
          "longest needs {}",
          name_of(split), part.skipped_rows + part.cut_rows, counted(part.rows, "row"),
          options_.seq_length, part.skipped_rows, part.cut_rows, part.first_long, part.longest));
    }
    if (part.split_rows > 0) {
      lines.push_back(
          fmt::format("{}: the chat template rewrites the earlier turns of {}, so those turns are "
                      "trained apart",
                      name_of(split), counted(part.split_rows, "row")));
    }
    if (part.relabelled_rows > 0) {
      lines.push_back(
          fmt::format("{}: the labels of {} differ from the input_ids; labels must not be shifted",
                      name_of(split), counted(part.relabelled_rows, "row")));
    }
  }
  return lines;
}

}  // namespace vitpar::chat
