#pragma once

// Tokenizes text into Megatron-LM's .idx and .bin files.

#include <functional>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

struct PreprocessOptions {
  // JSON Lines files with a document per line, or text files of one document each; gzipped or not.
  std::vector<std::string> inputs;
  std::string output_prefix;  // the files are PREFIX_KEY_document.idx and .bin
  std::vector<std::string> json_keys{"text"};
  std::optional<int64_t> eod;  // the token to append to each document
  int workers = 1;
};

struct PreprocessProgress {
  int64_t bytes_read = 0;
  int64_t bytes = 0;  // of all the inputs; 0 if one is a pipe
  int64_t documents = 0;
  int64_t tokens = 0;
};

// Writes Megatron-LM's token files, in the order of the input and in constant memory, and returns
// their prefixes. Empty documents are left out. The tokenizer is recorded in a file beside them.
// `report` is called often, even while a pipe sends nothing. If `report` or anything else throws,
// no file has been written or replaced.
std::vector<std::string> preprocess(
    const Tokenizer& tokenizer, const PreprocessOptions& options,
    const std::function<void(const PreprocessProgress&)>& report = {});

}  // namespace vitpar::data
