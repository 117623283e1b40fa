// Prints rows token by token, and the rows of an iteration.

#include "inspect_rows.h"

#include <fmt/format.h>

#include <iostream>

#include "data/unicode.h"
#include "tasks/row_dataset.h"

namespace vitpar::train {
namespace {

void print_tokens(const chat::Passage& passage, const data::Tokenizer* tokenizer) {
  std::string text;
  for (int64_t i = 0; i <= passage.length(); ++i) {
    const int32_t id = passage.ids[i], label = passage.label(i);
    text += fmt::format(
        "{} {:>6} {}{}\n", passage.is_trained[i] ? '*' : ' ', id,
        tokenizer != nullptr ? data::replace_every(tokenizer->name_of(id), "\n", "\\n") : "",
        passage.is_trained[i] && label != id ? fmt::format(" (label {})", label) : "");
  }
  std::cout << data::printable(text);
}

}  // namespace

Setup setup_for_rows(const config::Settings& settings) {
  const Start start = open_start(settings);
  require(start.settings.seq_length || !settings.row.empty(),
          "--sft packs rows into samples; give --seq-length");
  return {start, start.settings, start.progress};
}

void print_rows(Setup setup, const std::vector<int64_t>& lines) {
  const config::Settings& s = setup.settings;
  require(s.sft, "--row needs --sft, or the folder of a run that had it");
  const auto& paths = s.data_path.empty() ? s.train_data_path : s.data_path;
  require(paths.size() == 1, "--row counts the lines of one file; name it with --data-path");
  const chat::RowEncoder encoder = tasks::open_row_encoder(setup);
  const auto rows = chat::read_rows(encoder, paths[0], 0, lines);
  for (const int64_t line : lines) {
    const auto row =
        std::ranges::find(rows, line, [](const chat::Row& one) { return one.passages[0].line; });
    require(row != rows.end(), paths[0], " has no row on line ", line);
    for (size_t part = 0; const chat::Passage& passage : row->passages) {
      const size_t parts = row->passages.size();
      std::cout << data::printable(
          fmt::format("--- {}, line {}{}: {} tokens, {} of them trained (*){}\n", paths[0], line,
                      parts > 1 ? fmt::format(", part {} of {}", ++part, parts) : "",
                      passage.ids.size(), passage.targets(),
                      passage.length() > s.seq_length.value_or(INT64_MAX)
                          ? fmt::format("; too long for --seq-length {}", *s.seq_length)
                          : ""));
      print_tokens(passage, encoder.tokenizer().get());
    }
  }
}

void print_packing(const chat::RowData& rows, Span samples) {
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    std::cout << fmt::format("--- sample {}\n", sample);
    for (const chat::Passage* passage : rows.sample(Split::train, sample)) {
      std::cout << data::printable(fmt::format("{}: {} tokens, {} of them trained\n",
                                               rows.locate(*passage), passage->ids.size(),
                                               passage->targets()));
    }
  }
}

}  // namespace vitpar::train
