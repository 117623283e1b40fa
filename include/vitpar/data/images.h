#pragma once

// Image and volume datasets for a ViT, read as batches of normalised patches.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/core/patch_grid.h"
#include "vitpar/core/span.h"
#include "vitpar/data/fit.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// The augmentation of train images. Its draws depend only on the seed and the sample's number.
enum class Augment : uint8_t {
  none,
  crop_flip,
  full,  // a random resized crop, flips, colour jitter and RandAugment's operations
  flip,
  resized_crop,  // with flips
};

// RandAugment (Cubuk, Zoph, Shlens and Le, 2020), which follows the `Augment`.
struct RandAugment {
  int64_t operations = 0;  // on each train image
  int64_t magnitude = 9;   // from 0 to 30
};

struct ImageOptions {
  // Exactly one of these three says where the images come from.
  std::string folder;   // of class folders, or of IDX, CIFAR or .npy files
  bool mock = false;    // standard normal pixels, uniform labels; 224 x 224 x 3, 1000 classes
  bool shapes = false;  // generated shapes that a small ViT can learn; 28 x 28 x 1, 5 classes

  // Unset sizes come from the data. Images of another size are resized and cropped to fit.
  std::optional<int64_t> height;
  std::optional<int64_t> width;
  std::optional<int64_t> depth;  // a third axis: volumes
  std::optional<int64_t> channels;
  std::optional<int64_t> classes;  // may exceed those that the labels use

  // One value, or one per channel. They are on the scale 0 to 1, but an array of another dtype than
  // uint8 keeps its own scale. If empty, they are measured on a fixed set of train images.
  std::vector<double> mean;
  std::vector<double> stddev;
  bool checks_scale = false;  // refuse data far from `mean` and `stddev`, a trained model's

  PatchSize patch_size = 16;  // an image that it does not divide is padded
  uint64_t seed = 1234;
  Augment augment = Augment::none;
  bool pinned = false;  // whether batches are made in pinned memory, for a GPU
  // A trained model's class names, from which class folders get their labels by `match_classes`. A
  // folder that matches no name is an error. If there is no train split, all images form the valid
  // split, and an image has a label only if its own folder matches.
  std::optional<std::vector<std::string>> known_classes;
  // Whether folders that match no known name, one per class, stand for the classes in order.
  bool classes_may_be_renamed = false;
  // Whether class folders with no split folder above are the train split, despite `known_classes`.
  bool needs_train_part = false;
  Fit fit;
  // Whether `mean` and `stddev` are a checkpoint's, which may lie outside 0 to 1.
  bool normalisation_is_stored = false;
  bool upright = true;      // whether files are turned as their EXIF orientation says
  bool over_white = false;  // whether transparency is laid over white; otherwise it is dropped
  RandAugment rand_augment;
  // If false, stored labels are not read, and a split's images may lie at any depth of its folder.
  bool needs_labels = true;
  // Keeps only the first train images. A set that is stored class by class gives them in turn.
  std::optional<int64_t> max_train_samples;
};

// Returns, for each class folder's name, its index among a model's `known` classes, or -1 for a new
// class. Names match whatever their Unicode form. If none matches and all are numbers, they are
// taken as indices. For `may_be_renamed`, see `ImageOptions::classes_may_be_renamed`.
std::vector<int64_t> match_classes(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known, bool may_be_renamed);

struct ImageGeometry {
  std::vector<int64_t> extent;  // {height, width} or {depth, height, width}
  int64_t channels = 0;
  int64_t classes = 0;              // 0 if no labels are needed
  std::vector<int64_t> patch_size;  // along the axes of `extent`
  int64_t patch_count = 0;          // in one image; numbered row-major over the axes of `extent`
  int64_t patch_elements = 0;       // in one patch; row-major over those axes, then the channel

  PatchGrid grid() const { return {extent, patch_size}; }
};

struct ImageBatch {
  at::Tensor patches;  // float32 [samples, patches, patch_elements], normalised; padding is 0
  at::Tensor labels;   // int64 [samples]
};

class ImageSet;

// Images or volumes, cut into patches and ordered by `SampleOrder`. Unusable input throws
// InputError. Copies share the images, and any thread may read.
class ImageData {
 public:
  explicit ImageData(const ImageOptions& options);

  const ImageGeometry& geometry() const { return geometry_; }

  // Per channel. `read` gives (pixel - mean) / stddev.
  const std::vector<double>& mean() const { return mean_; }
  const std::vector<double>& stddev() const { return stddev_; }

  // The number of images in one epoch; 0 if the dataset lacks the split. If the dataset has no
  // valid split, its test split counts as the valid split.
  int64_t size(Split split) const;
  // The stored split that serves as `split`: test for valid, if the dataset has no valid split.
  Split part_of(Split split) const;
  // Whether the values are an array's own, and not pixels on the scale 0 to 1.
  bool has_raw_values() const;
  // Notes for the user on what was inferred from the data and which files were skipped.
  std::vector<std::string> notes() const;

  // The global samples `first` to `first + count`, on the CPU. Only the patches in `patches` are
  // read, and they come in that order.
  ImageBatch read(Split split, int64_t first, int64_t count,
                  const std::vector<Span>& patches) const {
    return read_patches(split, first, count, patches, /*compact=*/false);
  }

  // Reads every patch of the samples.
  ImageBatch read(Split split, int64_t first, int64_t count) const {
    return read(split, first, count, {Span{0, geometry_.patch_count}});
  }

  // Like `read`, but a quarter of the size to copy to a GPU: the patches are uint8, for a
  // `PixelNormaliser`, if every image is 8-bit and is either augmented or used as stored. Otherwise
  // the result is that of `read`.
  ImageBatch read_compact(Split split, int64_t first, int64_t count,
                          const std::vector<Span>& patches) const {
    return read_patches(split, first, count, patches, /*compact=*/true);
  }

  // For a global sample: its image's index in the split, its file or position in a file, and its
  // label, which is negative if the image has none.
  int64_t item_of(Split split, int64_t sample) const;
  std::string locate(Split split, int64_t sample) const;
  int64_t label(Split split, int64_t sample) const;
  // The names of the class folders, if there are any, or of the known classes that the folders were
  // matched to. They are valid UTF-8.
  const std::vector<std::string>& class_names() const;
  // A hash that identifies the train data, wherever it is stored. It covers every label and file
  // name, and as many file sizes and contents as are cheap to read.
  uint64_t fingerprint() const;
  // Checks the older kind of fingerprint in a checkpoint of format 1. Returns nullopt if that run
  // had other data, and otherwise a line for each way in which the data is now read differently.
  std::optional<std::vector<std::string>> changes_since_format_1(uint64_t fingerprint) const;

 private:
  ImageBatch read_patches(Split split, int64_t first, int64_t count,
                          const std::vector<Span>& patches, bool compact) const;

  ImageOptions options_;
  std::shared_ptr<const ImageSet> set_;
  ImageGeometry geometry_;
  std::vector<double> mean_;
  std::vector<double> stddev_;
  std::vector<std::string> scale_notes_;
};

// Normalises the patches of `read_compact` on `device`, giving the patches that `read` returns.
class PixelNormaliser {
 public:
  PixelNormaliser(const ImageData& images, at::Device device);

  // Bytes cannot mark padding. So if the images are padded and these are not all their patches in
  // order, pass the `patch_numbers` of those that were read, on the device.
  at::Tensor operator()(const at::Tensor& patches, const at::Tensor& numbers = {}) const;

 private:
  at::Tensor level_, shift_, scale_;  // float32 [patch_elements]
  // If the images are padded: for each patch, a bit for each axis along which it is the last, and
  // for each such number, which elements are padding.
  at::Tensor edges_, padding_;
};

// Returns the numbers in these spans, as int64 on the CPU.
at::Tensor patch_numbers(const std::vector<Span>& patches);

// Reads every image of `options.folder`, and says what the set holds. Throws an InputError that
// lists the unusable ones.
std::string describe_images(const ImageOptions& options);

}  // namespace vitpar::data
