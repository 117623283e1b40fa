// `vitpar preprocess`: tokenizes text into .idx and .bin files, and reports its progress.

#include <fmt/format.h>

#include <iostream>

#include "commands.h"
#include "log/progress.h"
#include "process/machine.h"
#include "translate/data.h"
#include "vitpar/data/preprocess.h"

namespace vitpar::train {

void preprocess_command(const config::Settings& settings) {
  require(
      !settings.input.empty() && settings.output_prefix && settings.tokenizer_type,
      "--input, --output-prefix and --tokenizer-type are required; see vitpar preprocess --help");
  require(!settings.split_sentences,
          "--split-sentences is for BERT's data, which vitpar does not train on");
  for (const std::string& line : config::derive(settings, 1).notes) {
    std::cout << line << '\n';
  }
  const auto tokenizer = open_tokenizer(settings);
  const auto eod = settings.eod_id ? settings.eod_id : tokenizer->info().eod;
  require(eod || !settings.append_eod,
          "--append-eod needs --eod-id, since this tokenizer has no known end-of-document token");
  if (settings.append_eod && settings.tokenizer_type != "Byte" &&
      *eod < tokenizer->info().vocab_size) {
    std::cout << fmt::format("each document ends with the token {} ({})\n", *eod,
                             data::printable(tokenizer->name_of(*eod)));
  }

  const StopSignals signals({SIGINT, SIGTERM, SIGHUP});
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  data::PreprocessProgress last;
  std::optional<StatusLine> bar;
  if (stdout_is_terminal()) {
    bar.emplace(std::cout);
  }
  double next_line = 10;
  const auto report = [&](const data::PreprocessProgress& progress) {
    if (signals.received() != 0) {
      throw Error("stopped by a signal; nothing was written");
    }
    last = progress;
    const auto line = [&](int width) {
      return work_line(progress.bytes_read, progress.bytes, elapsed(),
                       fmt::format("{} documents", progress.documents), width);
    };
    if (bar && bar->is_due()) {
      bar->draw(line(config::terminal_columns(80) - 1));
    } else if (!bar && elapsed() > next_line) {
      next_line += 10;
      std::cout << line(0) << '\n' << std::flush;
    }
  };
  const auto prefixes =
      data::preprocess(*tokenizer,
                       {.inputs = settings.input,
                        .output_prefix = settings.output_prefix.value_or(""),
                        .json_keys = settings.json_keys.empty() ? std::vector<std::string>{"text"}
                                                                : settings.json_keys,
                        .eod = settings.append_eod ? eod : std::nullopt,
                        .workers = static_cast<int>(settings.workers.value_or(usable_cores()))},
                       report);
  bar.reset();
  std::cout << fmt::format("{} documents and {} tokens in {:.1f} s, with a vocabulary of {}\n",
                           last.documents, last.tokens, elapsed(), tokenizer->info().vocab_size);
  for (const std::string& prefix : prefixes) {
    std::cout << "wrote " << prefix << ".idx, .bin and .tokenizer\n";
  }
}

}  // namespace vitpar::train
