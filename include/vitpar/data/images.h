#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/core/span.h"
#include "vitpar/data/fit.h"
#include "vitpar/data/split.h"

namespace vitpar::data {

// Of train images, as a function of the seed and the sample's number.
enum class Augment : uint8_t {
  none,
  crop_flip,
  full,  // a random resized crop, flips, colour jitter and RandAugment's operations
};

struct ImageOptions {
  // Exactly one of these three says where the images come from.
  std::string folder;   // of class folders, or of IDX, CIFAR or .npy files
  bool mock = false;    // standard normal pixels, uniform labels; 224 x 224 x 3, 1000 classes
  bool shapes = false;  // generated shapes that a small ViT can learn; 28 x 28 x 1, 5 classes

  // Unset ones come from the data. Images of another size are resized and cropped to fit.
  std::optional<int64_t> height;
  std::optional<int64_t> width;
  std::optional<int64_t> depth;  // a third axis: volumes
  std::optional<int64_t> channels;
  std::optional<int64_t> classes;  // may exceed those that the labels use

  // One value, or one per channel: on the scale 0 to 1, or for an array of another type than bytes
  // on its own. Empty: from a fixed sample of train images.
  std::vector<double> mean;
  std::vector<double> stddev;
  bool checks_scale = false;  // refuses those two, as a trained model's, if the values are far off

  int64_t patch_size = 16;  // along every axis
  uint64_t seed = 1234;
  Augment augment = Augment::none;
  bool pinned = false;  // whether batches are made in pinned memory, for a GPU
  // A trained model's classes, from which class folders take their numbers as by `match_classes`.
  // A folder that matches none is an error. The images of a folder with no train part are the valid
  // part, and have a label where their own folder matches.
  std::optional<std::vector<std::string>> known_classes;
  // Whether as many folders, with none of those names, stand for the classes in their order.
  bool classes_may_be_renamed = false;
  // Whether class folders with no part above them are the train part, despite `known_classes`.
  bool needs_train_part = false;
  Fit fit;
  // Whether `mean` and `stddev` are a checkpoint's, which may lie outside 0 to 1.
  bool normalisation_is_stored = false;
  bool upright = true;      // whether files are turned as their EXIF orientation says
  bool over_white = false;  // whether transparency is laid over white; otherwise it is dropped
};

// For each of the class folders' names, the number of that class among a model's `known` ones, or
// -1 for a new class. Names match whatever their Unicode form. If none matches, names that are all
// numbers are the classes' numbers. `may_be_renamed` is as `ImageOptions::classes_may_be_renamed`.
std::vector<int64_t> match_classes(const std::vector<std::string>& names,
                                   const std::vector<std::string>& known, bool may_be_renamed);

struct ImageGeometry {
  std::vector<int64_t> extent;  // {height, width} or {depth, height, width}
  int64_t channels = 0;
  int64_t classes = 0;
  int64_t patch_size = 0;
  int64_t patch_count = 0;     // in one image; numbered row-major over the axes of `extent`
  int64_t patch_elements = 0;  // in one patch; row-major over those axes, then the channel
};

struct ImageBatch {
  at::Tensor patches;  // float32 [samples, patches, patch_elements], normalised
  at::Tensor labels;   // int64 [samples]
};

class ImageSet;

// Labelled images or volumes, cut into patches. SampleOrder says when each comes.
// Unusable input throws InputError. Copies share the images, and any thread may read.
class ImageData {
 public:
  explicit ImageData(const ImageOptions& options);

  const ImageGeometry& geometry() const { return geometry_; }

  // Per channel. `read` gives (pixel - mean) / stddev.
  const std::vector<double>& mean() const { return mean_; }
  const std::vector<double>& stddev() const { return stddev_; }

  // The images in one pass: 0 if the set has no such part. The
  // test part of a set with no valid part counts as valid.
  int64_t size(Split split) const;
  // The part of the data that serves as the split.
  Split part_of(Split split) const;
  // Whether the values are an array's own, and not pixels on the scale 0 to 1.
  bool has_raw_values() const;
  // Lines that say what was inferred from the data, and what was passed over.
  std::vector<std::string> notes() const;

  // The global samples `first` to `first + count`, on the CPU. Only the patches in `patches` are
  // read, and they come in that order.
  ImageBatch read(Split split, int64_t first, int64_t count,
                  const std::vector<Span>& patches) const {
    return read_patches(split, first, count, patches, /*compact=*/false);
  }

  // The same with every patch.
  ImageBatch read(Split split, int64_t first, int64_t count) const {
    return read(split, first, count, {Span{0, geometry_.patch_count}});
  }

  // For a GPU, a quarter of the size: the patches are bytes that await a `PixelNormaliser`, if all
  // are images of bytes and either augmented or as stored. Otherwise they are those of `read`.
  ImageBatch read_compact(Split split, int64_t first, int64_t count,
                          const std::vector<Span>& patches) const {
    return read_patches(split, first, count, patches, /*compact=*/true);
  }

  // Of a global sample: its number in the split, its file or place in one, and its label, which is
  // negative if it has none.
  int64_t item_of(Split split, int64_t sample) const;
  std::string locate(Split split, int64_t sample) const;
  int64_t label(Split split, int64_t sample) const;
  // Of the folders, if the classes have those, or else the known classes that those matched. They
  // are valid UTF-8.
  const std::vector<std::string>& class_names() const;
  // Differs between sets that give other train samples, wherever they are. It covers every
  // label and file name, and as many sizes and contents as are cheap to read.
  uint64_t fingerprint() const;
  // Of a run whose checkpoint has format 1, and so an older fingerprint. Nothing if these are not
  // its data; otherwise a line for each way in which they are now read differently.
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

// Takes the patches of `read_compact`, on `device`, and returns those of `read`.
class PixelNormaliser {
 public:
  PixelNormaliser(const ImageData& images, at::Device device);

  at::Tensor operator()(const at::Tensor& patches) const;

 private:
  at::Tensor level_, shift_, scale_;  // float32 [patch_elements]
};

// Reads every image of `options.folder`, and says what the set holds. Throws an InputError that
// lists the unusable ones.
std::string describe_images(const ImageOptions& options);

}  // namespace vitpar::data
