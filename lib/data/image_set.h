#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "vitpar/data/images.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// Where a run of neighbouring pixels starts. In a volume, `row` is z * height + y.
struct PixelRun {
  int64_t row = 0;
  int64_t x = 0;
};

// Labelled images of one size, stored or generated. A set knows nothing of patches, order or
// normalisation, and never has to make a whole image.
class ImageSet {
 public:
  struct Info {
    std::string name;             // for messages
    std::vector<int64_t> extent;  // {height, width} or {depth, height, width}
    int64_t channels = 0;
    int64_t classes = 0;
    std::array<int64_t, 3> sizes{};  // of each split
  };

  virtual ~ImageSet() = default;

  const Info& info() const { return info_; }

  virtual int64_t label(Split split, int64_t item) const = 0;

  // Writes `length` pixels from each of `runs`, channel last, on the scale 0 to 1.
  virtual void copy(Split split, int64_t item, std::span<const PixelRun> runs, int64_t length,
                    float* out) const = 0;

 protected:
  Info info_;
};

std::unique_ptr<ImageSet> open_idx_images(const std::string& folder);
std::unique_ptr<ImageSet> make_mock_images(const ImageOptions& options);
std::unique_ptr<ImageSet> make_shape_images(const ImageOptions& options);

}  // namespace vitpar::data
