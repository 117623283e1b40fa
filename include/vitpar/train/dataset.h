#pragma once

// The samples of a task, as the trainer reads them.

#include <ATen/ops/stack.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "vitpar/checkpoint/contents.h"
#include "vitpar/data/order.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::train {

using data::Split;

// Some samples, on the host. Every tensor starts with an axis of samples. The trainer moves the
// inputs and targets to the device. It converts floating-point inputs to the run's type, and
// floating-point targets to fp32, or to fp64 in an fp64 run.
struct Batch {
  Tensors inputs;   // for `Task::embed`
  Tensors targets;  // for `Task::loss`
  // These two are optional, and become the members of the same name in `ops::Microbatch`.
  at::Tensor lengths, documents;
};

// Returns a batch in which each tensor is `combine` of the batches' tensors in that place.
Batch join(const std::vector<Batch>& batches, at::Tensor (*combine)(const Tensors&));

struct Request {
  Split split = Split::train;
  // Counted from the start of the run, so that the train split's numbers go on over the epochs.
  Span samples;
  // The positions that this rank embeds; none if it lacks the first stage. A dataset may read only
  // those, if its task expects that.
  std::vector<Span> tokens;
  // Likewise, the positions of this rank's hidden states in `Task::loss`; none if it lacks the last
  // stage.
  std::vector<Span> scored;
  // The samples of the global batch that all ranks have agreed to leave out. Only a dataset that
  // mixes samples with each other needs to know them.
  std::set<int64_t> left_out;
};

// Such a dataset throws this if the sample that it cannot read is another one of the global batch.
class BadPartner : public InputError {
 public:
  BadPartner(const InputError& cause, int64_t partner) : InputError(cause), sample(partner) {}

  int64_t sample;
};

// A source of samples. Each sample must be a function of its split and number alone, because any
// rank may read it, on any thread, at any time. A sample that cannot be read throws an InputError.
// Most datasets derive from `MapDataset`, which does the shuffling.
class Dataset {
 public:
  virtual ~Dataset() = default;

  // Returns the samples in one epoch of the split, or 0 if there is no such split.
  virtual int64_t size(Split split) const = 0;

  virtual Batch read(const Request& request) const = 0;

  // Returns how many targets these samples have. The loss is divided by the global batch's count.
  virtual int64_t count_targets(Split /*split*/, Span samples) const { return samples.size(); }

  // Returns false for a split that is only there to be predicted, which evaluation then skips.
  virtual bool has_targets(Split /*split*/) const { return true; }

  // Returns a text that changes when the train data do. A run refuses to resume on other data.
  virtual std::string fingerprint() const = 0;

  // Returns one sample with no target, if there can be such a thing. With it, --max-bad-samples can
  // leave out the samples that cannot be read.
  virtual std::optional<Batch> blank(const Request& /*request*/) const { return {}; }

  // Returns a number that is the same whenever an epoch comes to the same stored sample.
  virtual int64_t item_of(Split /*split*/, int64_t sample) const { return sample; }

  // Returns which part of the data serves as the split, such as a test part for validation.
  virtual Split part_of(Split split) const { return split; }

  // Finishes the inputs once they are on the device, where that is faster than on the host.
  virtual Tensors on_device(Tensors inputs) const { return inputs; }

  // Returns nothing if a checkpoint's run trained on other data. Otherwise it returns a line for
  // each way in which this version reads the data differently.
  virtual std::optional<std::vector<std::string>> compare_with(const checkpoint::Info& info) const {
    return info.data_fingerprint == fingerprint() ? std::optional(std::vector<std::string>())
                                                  : std::nullopt;
  }
};

// A dataset of numbered items, as in PyTorch. It is shuffled anew in each epoch.
class MapDataset : public Dataset {
 public:
  explicit MapDataset(uint64_t seed) : seed_(seed) {}

  // Returns one item, whose tensors have no axis of samples. All items have the same shapes.
  virtual Batch get(Split split, int64_t item) const = 0;

  // Returns how many targets the item has, such as its tokens that are not padding.
  virtual int64_t targets_of(Split /*split*/, int64_t /*item*/) const { return 1; }

  Batch read(const Request& request) const override {
    std::vector<Batch> items;
    for (int64_t sample = request.samples.begin; sample < request.samples.end; ++sample) {
      items.push_back(get(request.split, item_of(request.split, sample)));
    }
    return join(items, [](const Tensors& parts) { return at::stack(parts); });
  }

  int64_t count_targets(Split split, Span samples) const override {
    int64_t count = 0;
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      count += targets_of(split, item_of(split, sample));
    }
    return count;
  }

  int64_t item_of(Split split, int64_t sample) const override {
    return data::SampleOrder(size(split), seed_, split)(sample);
  }

  // Covers the number of train items, and the bytes of up to 16 of them, spread evenly.
  std::string fingerprint() const override;

 private:
  uint64_t seed_;
};

}  // namespace vitpar::train
