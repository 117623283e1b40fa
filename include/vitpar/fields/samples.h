#pragma once

// The samples of a ViT's task on fields: which record and window each is, and its patches.

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/data/split.h"
#include "vitpar/fields/encoding.h"

namespace vitpar::fields {

enum class Target : uint8_t {
  labels,   // a vector of numbers from 0 to 1
  vector,   // of floats
  field,    // of floats
  classes,  // a field of class numbers
  itself,   // the input
};

// The data of one split. Record i of the targets goes with record i of the inputs, or in a forecast
// is of the same time. A held-out forecast may take its earlier input steps from before `records`.
struct SplitRecords {
  Series inputs;
  Series targets;  // not needed for `Target::itself`
  Span records;    // empty if there is no such split
};

struct SampleOptions {
  std::array<SplitRecords, 3> splits;  // in the order of `data::kSplits`
  Target target = Target::field;
  // The model's input. An unset side is the smallest that a train record has.
  std::optional<int64_t> depth, height, width;
  PatchSize patch = 16;
  // Its empty means and deviations are measured on the train data.
  Encoding encoding;
  // Whether the inputs' moments are those of other data, and give way if they do not suit these.
  bool moments_are_inherited = false;
  std::optional<int64_t> classes;   // of `Target::classes`; default: from the train data
  std::optional<double> threshold;  // makes class 1 of the targets above it, and 0 of the others
  // Such as "y=96:128". The valid split is then this slab of the train split's records.
  std::optional<std::string> held_out;
  std::optional<int64_t> max_train_records;
  bool latitude_weights = false;
  bool flips = false, shifts = false;  // see `CropOptions`
  uint64_t seed = 1234;
};

// Where a sample is. For a forecast, the record is that of the last input step.
struct SamplePlace {
  int64_t record = 0;
  Window window;
};

// A sample in the data's units, with NaN for what is missing, padding or not scored.
struct SampleView {
  at::Tensor inputs;   // [the grid's extent..., input steps x channels]
  at::Tensor targets;  // [the grid's extent..., channels], or [channels]
};

// One sample as the tasks in vitpar/tasks take it, without the axis of the batch.
struct Sample {
  at::Tensor inputs;
  std::vector<at::Tensor> targets;  // the values, then any weights, then any persistence
};

// An epoch has as many samples of a record as windows are needed to cover it. Train samples are
// random crops, and held-out ones are tiles. A sample is a function of its split and number alone.
// Unusable data throw an InputError, and any thread may read.
class Samples {
 public:
  explicit Samples(SampleOptions options);

  // The options, with the encoding and the classes filled in.
  const SampleOptions& options() const { return options_; }
  const Encoding& encoding() const { return options_.encoding; }
  const PatchGrid& grid() const { return grid_; }
  const Series& inputs() const { return first_split().inputs; }
  const Series& targets() const { return first_split().targets; }
  int64_t input_channels() const { return inputs().channels() * encoding().input_steps; }
  const std::vector<std::string>& notes() const { return notes_; }

  int64_t size(data::Split split) const;
  // Returns test for valid if there is a test split only, which then serves as the valid split.
  data::Split part_of(data::Split split) const;
  int64_t item_of(data::Split split, int64_t sample) const;
  SamplePlace place(data::Split split, int64_t sample) const;
  std::string locate(data::Split split, int64_t sample) const;

  // Reads the inputs of the `embedded` patches, and the targets of the `scored` ones.
  Sample read(data::Split split, int64_t sample, const std::vector<Span>& embedded,
              const std::vector<Span>& scored) const;
  // Returns a sample of the same shapes that has no target.
  Sample blank(data::Split split, int64_t embedded, int64_t scored) const;
  SampleView view(data::Split split, int64_t sample) const;

  // Returns a hash of the train records' number and of a sample of their values.
  uint64_t fingerprint() const;

 private:
  // Consecutive records of one extent, each of which gives `tiling.count()` samples.
  struct Run {
    Span records;
    std::vector<int64_t> extent;
    int64_t first_item = 0;
    std::optional<Tiling> tiling;
  };

  const SplitRecords& first_split() const;
  bool has_dense_targets() const {
    return options_.target != Target::labels && options_.target != Target::vector;
  }
  // Returns the held-out slab of a field of this extent, or an empty box.
  Box slab(const std::vector<int64_t>& extent) const;
  std::vector<Span> usable_records(data::Split split) const;

  static Series latitude_weights_of(const Series& inputs);
  void check_series() const;
  void find_runs(data::Split split);
  void choose_windows();
  void measure_inputs();
  void measure_targets();
  void count_classes();

  // Returns the values with the threshold applied, and throws on a label that is out of range.
  at::Tensor as_labels(const Series& series, int64_t record, const at::Tensor& values) const;
  at::Tensor read_targets(data::Split split, const SamplePlace& place,
                          const std::vector<Span>& patches) const;

  SampleOptions options_;
  PatchGrid grid_;
  std::array<std::vector<Run>, 3> runs_;
  std::array<Series, 3> weights_;
  bool valid_is_test_ = false;
  std::vector<std::string> notes_;
  // The held-out slab: its axis, counted from the last, and its indices.
  int64_t slab_axis_ = 0;
  Span slab_;
};

}  // namespace vitpar::fields
