#pragma once

// Image augmentation: random shifts, crops, flips, colour jitter and RandAugment.

#include <string_view>

#include "picture.h"
#include "vitpar/core/random.h"
#include "vitpar/data/images.h"

namespace vitpar::data {

// The stream of random numbers for one sample.
class Draws {
 public:
  Draws(uint64_t seed, int64_t sample, std::string_view purpose = "data.augment")
      : random_(seed, purpose), sample_(sample) {}

  double between(double low, double high) {
    return low + (high - low) * random_.uniform(sample_, next_++);
  }
  int64_t below(int64_t end) { return static_cast<int64_t>(random_.bits(sample_, next_++) % end); }

 private:
  Random random_;
  int64_t sample_;
  uint64_t next_ = 0;
};

// Flips the picture at random: left to right, or for a volume along each axis.
Picture flip_at_random(const Picture& picture, Draws& draws);

// Also shifts it by up to an eighth of each side. Pixels that come into view are 0.
Picture move_and_flip(const Picture& picture, Draws& draws);

// A random resized crop: a box that covers 8% to 100% of `source`, to be resampled to `extent`. Its
// aspect ratio differs from that of `extent` by a factor of up to 4/3.
Box random_box(const Extent& source, const Extent& extent, Draws& draws);

// Applies random flips, colour jitter and two of RandAugment's operations at magnitude 9. Pixels
// that are not `bounded` by 0 and 1 get only the operations that do not need that scale.
Picture flip_and_distort(const Picture& picture, bool bounded, Draws& draws);

Picture rand_augment(const Picture& picture, bool bounded, const RandAugment& how, Draws& draws);

}  // namespace vitpar::data
