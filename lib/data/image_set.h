#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "picture.h"
#include "vitpar/data/images.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// Labelled images, stored or generated. A set knows nothing of patches, order or normalisation.
class ImageSet {
 public:
  struct Info {
    std::string name;  // for messages
    std::string format;
    std::vector<int64_t> extent;  // {height, width} or {depth, height, width}; a default, if mixed
    int64_t channels = 0;
    int64_t classes = 0;
    std::array<int64_t, 3> sizes{};  // of each split
    bool bounded = true;             // whether pixels are on the scale 0 to 1, or as stored
    std::vector<std::string> class_names;
  };

  virtual ~ImageSet() = default;

  const Info& info() const { return info_; }
  virtual int64_t label(Split split, int64_t item) const = 0;
  virtual Picture open(Split split, int64_t item) const = 0;
  virtual Picture open_view(Split split, int64_t item, const View& view) const {
    const Picture whole = open(split, item);
    return resample(whole, view.choose(whole.extent), view.extent);
  }
  // As a user would look for it.
  virtual std::string locate(Split split, int64_t item) const = 0;

 protected:
  // Where a part goes: a test part with no valid part before it takes that place.
  size_t place_of(Split split) const {
    return split == Split::test && info_.sizes[1] == 0 ? 1 : index_of(split);
  }

  Info info_;
};

// The names under which a split's files or folder may stand.
inline std::vector<std::string> words_for(Split split) {
  return std::array<std::vector<std::string>, 3>{{{"train", "training"},
                                                  {"valid", "val", "validation"},
                                                  {"test", "testing", "t10k"}}}[index_of(split)];
}

// `array` is [N, (D,) H, W, (C)]; returns it as [N, D, H, W, C], and whether those are volumes.
std::pair<at::Tensor, bool> with_all_axes(const std::string& path, at::Tensor array,
                                          const ImageOptions& options);

// Bytes go to the scale 0 to 1, and other types stay as they are.
inline Picture picture_of_array(const at::Tensor& pixels) {
  return picture_of(pixels, pixels.scalar_type() == at::kByte ? kLevel : 1);
}

inline Extent as_extent(const std::vector<int64_t>& sides) {
  return {sides.size() == 3 ? sides[0] : 1, sides[sides.size() - 2], sides.back()};
}

inline std::vector<int64_t> as_sides(const Extent& extent, bool is_volume) {
  return {extent.begin() + (is_volume ? 0 : 1), extent.end()};
}

// These two give null if the folder holds no such set.
std::unique_ptr<ImageSet> open_image_arrays(const ImageOptions& options);
std::unique_ptr<ImageSet> open_class_folders(const ImageOptions& options);

std::unique_ptr<ImageSet> make_mock_images(const ImageOptions& options);
std::unique_ptr<ImageSet> make_shape_images(const ImageOptions& options);

struct PixelMoments {
  std::vector<double> mean;
  std::vector<double> stddev;
};

// By channel, from a sample that depends on neither the seed nor the model.
PixelMoments measure_pixels(const ImageSet& set);

// As in "28 x 28, with 1 channel".
std::string describe_image(const std::vector<int64_t>& extent, int64_t channels);

// Reads every image, and says what the set holds.
std::string verify_images(const ImageSet& set);

}  // namespace vitpar::data
