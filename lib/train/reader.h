#pragma once

// Reads a dataset for one rank, and keeps the account of the samples that cannot be read.

#include <map>
#include <set>

#include "process/mapped_files.h"
#include "vitpar/dist/group.h"
#include "vitpar/train/dataset.h"

namespace vitpar::train {

// Why each of these global samples cannot be read.
using BadSamples = std::map<int64_t, std::string>;

// A result, with the samples that have turned out unreadable on the way to it.
template <typename Value>
struct Readable {
  Value value;
  BadSamples bad;
};

class Reader {
 public:
  // `own` has this rank's positions. `files` watches the files that the dataset has mapped.
  Reader(std::shared_ptr<const Dataset> dataset, Request own, std::shared_ptr<MappedFiles> files,
         int64_t max_bad_samples);

  // Any thread may call these three. The first two put a stand-in in the place of each sample that
  // is `left_out` or cannot be read.
  Readable<Batch> read(Split split, Span samples, const BadSamples& left_out) const;
  Readable<int64_t> count_targets(Split split, Span samples, const BadSamples& left_out) const;
  // Returns the dataset's blank sample, or else a real one, whose loss must then be discarded.
  Batch stand_in(Split split = Split::train) const;

  // Returns whether this rank, which has found `own`, must ask the others to stop and agree.
  bool has_bad_data(const BadSamples& own) const { return !own.empty() || files_->find_change(); }
  // Adds what all ranks have found to `left_out`, or throws `BadData` if that is too much.
  void agree_on_bad_data(const dist::Group& world, Split split, const checkpoint::Info& progress,
                         BadSamples own, BadSamples& left_out) const;
  // Enters these samples in `progress`, and returns a line for each that is new to the user.
  std::vector<std::string> note_left_out(Split split, const BadSamples& samples,
                                         checkpoint::Info& progress);

 private:
  Request request_for(Split split, Span samples) const {
    return {split, samples, own_.tokens, own_.scored};
  }
  Batch read_checked(Split split, Span samples, const BadSamples& left_out = {}) const;
  void require_unchanged_files() const;

  std::shared_ptr<const Dataset> dataset_;
  Request own_;
  std::shared_ptr<MappedFiles> files_;
  int64_t max_bad_samples_;
  std::set<std::pair<Split, int64_t>> named_;  // of the held-out splits
};

}  // namespace vitpar::train
