#pragma once

// The interface that every source of images implements, and the functions that work on any source.

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "picture.h"
#include "vitpar/data/images.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// Images, stored or generated. Patches, order and normalisation are left to `ImageData`.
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
    bool valid_is_test = false;
    std::vector<std::string> notes;
    std::string size_question;  // if not empty, an error that asks the user for the model's size
  };

  virtual ~ImageSet() = default;

  const Info& info() const { return info_; }
  virtual int64_t label(Split split, int64_t item) const = 0;
  virtual Picture open(Split split, int64_t item) const = 0;
  virtual Picture open_view(Split split, int64_t item, const View& view) const {
    const Picture whole = open(split, item);
    return resample(whole, view.choose(whole.extent), view.extent);
  }
  // The image's file, or its position in a file, for messages.
  virtual std::string locate(Split split, int64_t item) const = 0;
  // If the train images are stored class by class, returns a number for each one's class.
  virtual std::vector<int64_t> train_groups() const { return {}; }
  // Implements `ImageData::fingerprint`. By default it hashes a subset of train labels and pixels.
  virtual uint64_t fingerprint() const;
  virtual std::optional<std::vector<std::string>> changes_since_format_1(uint64_t stored) const;

 protected:
  // The index under which a split is stored. A test split takes the place of a missing valid split.
  size_t claim_place(Split split) {
    if (split == Split::test && info_.sizes[1] == 0) {
      info_.valid_is_test = true;
      return 1;
    }
    return index_of(split);
  }

  Info info_;
};

// The names that a split's files or folder may have.
inline std::vector<std::string> words_for(Split split) {
  return std::array<std::vector<std::string>, 3>{{{"train", "training"},
                                                  {"valid", "val", "validation"},
                                                  {"test", "testing", "t10k"}}}[index_of(split)];
}

// Whether a file server or an operating system created the entry, as a NAS does for thumbnails.
bool is_system_entry(const std::filesystem::path& path);

// Whether the extension is .npy or that of a supported image format.
bool has_sample_extension(const std::filesystem::path& path);

// Whether the path is a folder that the user made. Checking the name first saves a stat per image.
inline bool is_user_folder(const std::filesystem::path& path) {
  return !is_system_entry(path) && !has_sample_extension(path) && is_directory(path);
}

// Hashes the labels of 1,024 of the `count` items, and the contents of 8.
uint64_t sampled_fingerprint(int64_t count, const std::function<int64_t(int64_t)>& label,
                             const std::function<std::string(int64_t)>& content);

inline Extent as_extent(const std::vector<int64_t>& sides) {
  return {sides.size() == 3 ? sides[0] : 1, sides[sides.size() - 2], sides.back()};
}

inline std::vector<int64_t> as_sides(const Extent& extent, bool is_volume) {
  return {extent.begin() + (is_volume ? 0 : 1), extent.end()};
}

// These two give null if the folder holds no such set.
std::unique_ptr<ImageSet> open_image_arrays(const ImageOptions& options);
std::unique_ptr<ImageSet> open_class_folders(const ImageOptions& options);
// Takes all the images at any depth as one split: train if the run trains, and otherwise valid.
std::unique_ptr<ImageSet> open_loose_images(const ImageOptions& options);

// Implements `ImageOptions::max_train_samples`.
std::unique_ptr<ImageSet> with_first_images(std::unique_ptr<ImageSet> set, int64_t most);

std::unique_ptr<ImageSet> make_mock_images(const ImageOptions& options);
std::unique_ptr<ImageSet> make_shape_images(const ImageOptions& options);

struct PixelMoments {
  std::vector<double> mean;
  std::vector<double> stddev;
  int64_t images = 0;          // the number that were measured
  std::string damage;          // a note on the images that could not be read, if any
  std::string outlier;         // a line about a value far from all the others, if any
  bool outlier_rules = false;  // whether the outlier dominates the standard deviation
};

// Measures each channel on up to `most` images, chosen independently of the seed and the model.
// Throws if none of those images can be read.
PixelMoments measure_pixels(const ImageSet& set, Split split, int64_t most = 2048);

// The split on which a dataset's mean and standard deviation are measured.
inline Split first_split(const ImageSet& set) {
  return set.info().sizes[0] > 0 ? Split::train : Split::valid;
}

// Returns notes on a suspected fill value, and on a valid or test split that is on another scale.
// `own` holds the moments of the first split.
std::vector<std::string> doubts_about_scale(const ImageSet& set, const PixelMoments& own);

// The factor by which a picture's values are multiplied before the mean is subtracted.
double gain_of(const ImageOptions& options, const ImageSet& set);

struct Normalisation {
  std::vector<double> mean;
  std::vector<double> stddev;
  std::vector<std::string> notes;
};

// Returns the given mean and deviation, or measures them. Throws if they do not suit the dataset.
Normalisation choose_normalisation(const ImageSet& set, const ImageOptions& options);

// As in "28 x 28, with 1 channel".
std::string describe_image(const std::vector<int64_t>& extent, int64_t channels);

// Reads every image, and says what the set holds.
std::string verify_images(const ImageSet& set);

}  // namespace vitpar::data
