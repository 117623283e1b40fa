#pragma once

// Turns what a checkpoint has stored into settings and a tokenizer.

#include "data/tokenizers.h"
#include "vitpar/checkpoint/contents.h"
#include "vitpar/config/values.h"

namespace vitpar::train {

// Returns the settings of a checkpoint of pretrain_gpt or pretrain_vit, as they were stored.
inline config::Settings built_in_settings(const checkpoint::Info& info) {
  require(info.program == "gpt" || info.program == "vit", "the checkpoint is of the recipe ",
          data::printable(info.program),
          ", whose model only its own program knows; vitpar convert --to safetensors takes its "
          "weights");
  auto settings = config::settings_from(
      {.program = info.program == "gpt" ? config::Program::gpt : config::Program::vit},
      info.settings);
  require(!info.settings.contains("num-layers") ||
              (settings.num_layers && settings.hidden_size && settings.num_attention_heads),
          "the checkpoint's manifest is damaged: it lacks one of num-layers, hidden-size and "
          "num-attention-heads");
  return settings;
}

// Returns null if the checkpoint has no tokenizer.
inline std::shared_ptr<const data::Tokenizer> tokenizer_of(const checkpoint::Info& info) {
  const auto& stored = info.tokenizer;
  return stored ? data::reopen_tokenizer(stored->type, stored->path, stored->file) : nullptr;
}

inline void store_tokenizer(const std::shared_ptr<const data::Tokenizer>& tokenizer,
                            checkpoint::Info& info) {
  info.tokenizer.reset();
  if (tokenizer) {
    info.tokenizer = {tokenizer->info().type, tokenizer->info().file, "the tokenizer"};
  }
}

}  // namespace vitpar::train
