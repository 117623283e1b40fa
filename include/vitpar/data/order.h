#pragma once

// The shuffled order of a dataset, computed sample by sample.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "vitpar/core/error.h"
#include "vitpar/core/random.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// Maps a global sample number to one of `size` items. Sample numbers run on into further epochs,
// and each epoch has every item once. The train split is shuffled anew in each epoch; the other
// splits repeat one shuffle, so their first n samples are a fair subset.
//
// There is no table and no state: a rank, or a restarted run, computes just the samples it needs.
class SampleOrder {
 public:
  SampleOrder(int64_t size, uint64_t seed, Split split)
      : random_(seed, concat("data.order.", name_of(split))),
        size_(static_cast<uint64_t>(size)),
        half_bits_(std::max(kMinHalfBits, (static_cast<int>(std::bit_width(size_ - 1)) + 1) / 2)),
        reshuffles_(split == Split::train) {
    require(size > 0, "SampleOrder: there are ", size, " items to order");
  }

  int64_t operator()(int64_t sample) const {
    require(sample >= 0, "SampleOrder: sample number ", sample, " is negative");
    const uint64_t epoch = reshuffles_ ? static_cast<uint64_t>(sample) / size_ : 0;
    // Following a permutation's cycle until it is back below `size_` permutes the smaller range.
    uint64_t item = permute(epoch, static_cast<uint64_t>(sample) % size_);
    while (item >= size_) {
      item = permute(epoch, item);
    }
    return static_cast<int64_t>(item);
  }

 private:
  static constexpr uint64_t kRounds = 6;
  static constexpr int kMinHalfBits = 3;  // a narrower network favours some orders

  // A Feistel network: a permutation of the numbers of 2 * half_bits_ bits.
  uint64_t permute(uint64_t epoch, uint64_t value) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    uint64_t left = value >> half_bits_;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= random_.bits(epoch, (right * kRounds) + round) & mask;
      std::swap(left, right);
    }
    return (left << half_bits_) | right;
  }

  Random random_;
  uint64_t size_;
  int half_bits_;
  bool reshuffles_;
};

}  // namespace vitpar::data
