#pragma once

// Packs items of different lengths, each whole, into samples of one length.

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "vitpar/data/split.h"

namespace vitpar::chat {

// Each epoch has every item once, and the same number of samples: as many as best-fit-decreasing
// packing needs. The train split deals its items anew in each epoch. A sample is a function of the
// lengths, the seed and its number, and any thread may ask for it.
class Packing {
 public:
  // Each length is between 1 and `capacity`.
  Packing(std::vector<int64_t> lengths, int64_t capacity, uint64_t seed, data::Split split);

  int64_t size() const { return samples_; }  // of an epoch

  // Sample numbers run on into further epochs.
  std::vector<int64_t> items_of(int64_t sample) const;

 private:
  using Deal = std::vector<std::vector<int64_t>>;  // the items of each bin
  Deal deal(int64_t epoch) const;

  std::vector<int64_t> lengths_;
  int64_t capacity_;
  uint64_t seed_;
  data::Split split_;
  std::vector<int64_t> by_length_;  // the items, longest first
  std::vector<int64_t> bins_;       // the bin of each of those
  int64_t samples_ = 0;

  mutable std::mutex mutex_;
  mutable std::map<int64_t, Deal> recent_;  // by epoch
};

}  // namespace vitpar::chat
