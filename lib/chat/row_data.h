#pragma once

// The data of --sft: the rows of JSON Lines files, encoded, split and packed into samples.

#include <array>

#include "packing.h"
#include "rows.h"

namespace vitpar::chat {

struct RowOptions {
  std::vector<std::string> paths;
  std::string split = "1,0,0";  // of each file's rows, in their order
  // An alternative to `paths` and `split`.
  std::array<std::vector<std::string>, 3> split_paths;
  int64_t seq_length = 0;
  std::string long_rows = "skip";  // or cut or error
  uint64_t seed = 1234;
  int workers = 1;
};

// It holds every row's tokens in memory. Unusable input throws InputError. Any thread may read.
class RowData {
 public:
  RowData(const RowEncoder& encoder, const RowOptions& options);

  // The samples in one epoch; 0 if there is no such split.
  int64_t size(data::Split split) const;
  std::vector<const Passage*> sample(data::Split split, int64_t number) const;
  std::string locate(const Passage& passage) const;  // its file and line

  bool has(Row::Form form) const { return has_form_[static_cast<size_t>(form)]; }
  // A hash of the train split's tokens and labels.
  uint64_t fingerprint() const;
  // Lines that count each split's rows, and those that were too long.
  std::vector<std::string> describe() const;

 private:
  struct Part {
    std::vector<Passage> passages;
    std::unique_ptr<Packing> packing;
    int64_t rows = 0, split_rows = 0, relabelled_rows = 0;
    int64_t skipped_rows = 0, cut_rows = 0, longest = 0;
    std::string first_long;
  };
  void add(Row row, int32_t file, Part& part);

  RowOptions options_;
  std::vector<std::string> files_;
  std::array<Part, 3> parts_;
  std::array<bool, 3> has_form_{};
};

// Encodes the rows of a file, in its order: those on the given lines, or else all.
std::vector<Row> read_rows(const RowEncoder& encoder, const std::string& path, int workers,
                           const std::vector<int64_t>& lines = {});

}  // namespace vitpar::chat
