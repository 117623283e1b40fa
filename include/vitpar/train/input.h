#pragma once

#include <optional>

#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"
#include "vitpar/train/start.h"

namespace vitpar::train {

// A run's data, open and checked, with what they decide.
struct Input {
  config::Settings settings;  // pinned, and with the data's sizes and normalisation
  checkpoint::Info info;      // the start's, with those settings, the tokenizer and the classes
  std::optional<data::TokenData> tokens;
  int64_t eod = -1;  // if the run needs one
  std::optional<data::ImageData> images;

  int64_t epoch_size(data::Split split = data::Split::train) const {
    return tokens ? tokens->epoch_size(split) : images->size(split);
  }
};

// `device` is where batches will go. For a dry run, tokens are counted but cannot be read.
Input open_input(const Start& start, at::Device device = at::kCPU);

}  // namespace vitpar::train
