// text_jobs JOBS RESULTS: does a list of jobs in one process, since a start takes longer than a
// job. Both files are JSON. A job is the "arguments" of `vitpar`, or "texts" to encode with the
// tokenizer of a "checkpoint" or a "folder".

#include <fstream>
#include <iostream>
#include <sstream>

#include "support/process.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/commands/programs.h"
#include "vitpar/data/tokenizer.h"

namespace {

nlohmann::json run_vitpar(const std::vector<std::string>& arguments) {
  const std::ostringstream output;
  const std::ostringstream errors;
  auto* outer_output = std::cout.rdbuf(output.rdbuf());
  auto* outer_errors = std::cerr.rdbuf(errors.rdbuf());
  const int status = vitpar::train::vitpar_main(arguments);
  std::cout.rdbuf(outer_output);
  std::cerr.rdbuf(outer_errors);
  return {{"status", status}, {"output", output.str()}, {"errors", errors.str()}};
}

std::shared_ptr<const vitpar::data::Tokenizer> tokenizer_in(const std::string& checkpoint) {
  const auto stored = vitpar::checkpoint::Checkpoint(checkpoint).info().tokenizer;
  vitpar::require(stored.has_value(), checkpoint, " has no tokenizer");
  return vitpar::data::reopen_tokenizer(stored->type, stored->path, stored->file);
}

nlohmann::json encode_texts(const nlohmann::json& job) try {
  const auto tokenizer =
      job.contains("folder")
          ? vitpar::data::Tokenizer::open({.type = "HFTokenizer", .model = job["folder"]})
          : tokenizer_in(job.at("checkpoint"));
  nlohmann::json result{{"eod", tokenizer->info().eod.value_or(-1)},
                        {"size", tokenizer->info().vocab_size}};
  for (const std::string& text : job.at("texts").get<std::vector<std::string>>()) {
    const auto ids = tokenizer->encode(text);
    result["ids"].push_back(ids);
    result["decoded"].push_back(tokenizer->decode(std::vector<int64_t>(ids.begin(), ids.end())));
    const size_t cut = tokenizer->last_cut(text);
    auto parts = tokenizer->info().prefix;
    tokenizer->append(text.substr(0, cut), parts);
    tokenizer->append(text.substr(cut), parts);
    std::ranges::copy(tokenizer->info().suffix, std::back_inserter(parts));
    result["ids_of_parts"].push_back(parts);
  }
  return result;
} catch (const vitpar::InputError& error) {
  return {{"refusal", error.what()}};
}

}  // namespace

int main(int argc, char** argv) try {
  vitpar::require(argc == 3, "usage: text_jobs JOBS RESULTS");
  auto results = nlohmann::json::array();
  for (const auto& job : nlohmann::json::parse(vitpar::test::read_file(argv[1]))) {
    results.push_back(job.contains("arguments") ? run_vitpar(job["arguments"]) : encode_texts(job));
  }
  const std::string text = results.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return (std::ofstream(argv[2]) << text).flush() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
