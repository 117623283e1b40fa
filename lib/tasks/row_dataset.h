#pragma once

// The dataset of --sft: rows that are packed whole into samples, with targets in the answers alone.

#include "chat/row_data.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// Inputs and targets are as a `TokenDataset`'s. Each row is a document, and padding ends a sample.
class RowDataset : public train::Dataset {
 public:
  RowDataset(const chat::RowEncoder& encoder, const chat::RowOptions& options)
      : rows_(encoder, options), length_(options.seq_length), fingerprint_(rows_.fingerprint()) {}

  const chat::RowData& rows() const { return rows_; }

  int64_t size(data::Split split) const override { return rows_.size(split); }
  train::Batch read(const train::Request& request) const override;
  int64_t count_targets(data::Split split, Span samples) const override;
  std::string fingerprint() const override;

 private:
  chat::RowData rows_;
  int64_t length_;
  uint64_t fingerprint_;
};

// Chooses the run's tokenizer, vocabulary size and chat template, and records them in `setup`.
chat::RowEncoder open_row_encoder(train::Setup& setup);

// Returns a `RowDataset`.
std::shared_ptr<const train::Dataset> open_rows(train::Setup& setup);

}  // namespace vitpar::tasks
