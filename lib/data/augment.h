#pragma once

#include "picture.h"
#include "vitpar/core/random.h"

namespace vitpar::data {

// One sample's random numbers, one after the other.
class Draws {
 public:
  Draws(uint64_t seed, int64_t sample) : random_(seed, "data.augment"), sample_(sample) {}

  double between(double low, double high) {
    return low + (high - low) * random_.uniform(sample_, next_++);
  }
  int64_t below(int64_t end) { return static_cast<int64_t>(random_.bits(sample_, next_++) % end); }

 private:
  Random random_;
  int64_t sample_;
  uint64_t next_ = 0;
};

// The picture moved by up to an eighth of each side and perhaps mirrored: left to right, or for a
// volume along each axis. What comes into view is 0.
Picture move_and_flip(const Picture& picture, Draws& draws);

// From 8% to all of `source`, to be resampled to `extent`, with its height and width stretched by
// up to 4/3 to each other.
Box random_box(const Extent& source, const Extent& extent, Draws& draws);

// The same flips, colour jitter and two of RandAugment's operations. Pixels that are not `bounded`
// by 0 and 1 get only the changes that need no such scale.
Picture flip_and_distort(const Picture& picture, bool bounded, Draws& draws);

}  // namespace vitpar::data
