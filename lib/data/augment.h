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

// The picture at `extent`, moved by up to an eighth of each side and perhaps mirrored: left to
// right, or for a volume along each axis. What comes into view is 0.
Picture crop_and_flip(const Picture& picture, const Extent& extent, Draws& draws);

// A random resized crop, the same flips, colour jitter and two of RandAugment's operations. Pixels
// that are not `bounded` by 0 and 1 get only the changes that need no such scale.
Picture augment_fully(const Picture& picture, const Extent& extent, bool bounded, Draws& draws);

}  // namespace vitpar::data
