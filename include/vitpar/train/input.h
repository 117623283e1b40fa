#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"
#include "vitpar/train/start.h"

namespace vitpar::train {

class MappedFiles;

// A run's data, open and checked, with what they decide.
struct Input {
  config::Settings settings;  // pinned, and with the data's sizes and normalisation
  checkpoint::Info info;      // the start's, with those settings, the tokenizer and the classes
  std::optional<data::TokenData> tokens;
  int64_t eod = -1;  // if the run needs one
  std::optional<data::ImageData> images;
  std::vector<std::string> notes;  // to print at the start
  // For weights alone, as in `Checkpoint::restore_for_classes`. Unset: the stored head as it is.
  std::optional<std::vector<int64_t>> head_rows;
  std::shared_ptr<MappedFiles> mapped_files;  // a trainer's watch over the data's files

  int64_t epoch_size(data::Split split = data::Split::train) const {
    return tokens ? tokens->epoch_size(split) : images->size(split);
  }
};

// `device` is where batches will go. For a dry run, tokens are counted but cannot be read.
Input open_input(const Start& start, at::Device device = at::kCPU);

}  // namespace vitpar::train
