#include "vitpar/data/images.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string_view>
#include <utility>

#include "files.h"
#include "image_set.h"
#include "token_file.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"

namespace vitpar::data {
namespace {

std::unique_ptr<ImageSet> open_stored_images(ImageOptions options) {
  for (const auto open : {open_image_arrays, open_class_folders}) {
    if (auto set = open(options)) {
      return set;
    }
  }
  // An archive usually unpacks into one folder.
  auto folders = list_folder(options.folder);
  std::erase_if(folders, [](const auto& entry) { return !is_directory(entry); });
  require(folders.size() == 1 && !is_symlink(folders[0]), options.folder,
          " holds no images to train on; it needs class folders inside a folder named train, "
          "train_images.npy with "
          "train_labels.npy, IDX files such as train-images-idx3-ubyte, or the binary version of "
          "CIFAR");
  options.folder = folders[0];
  return open_stored_images(options);
}

std::unique_ptr<ImageSet> open_image_set(const ImageOptions& options) {
  require(int{!options.folder.empty()} + int{options.mock} + int{options.shapes} == 1,
          "give exactly one source of images: --data-path, --mock-data or --shapes-data");
  const std::array<std::pair<std::string_view, std::optional<int64_t>>, 6> sizes{
      {{"--img-h", options.height},
       {"--img-w", options.width},
       {"--img-d", options.depth},
       {"--num-channels", options.channels},
       {"--num-classes", options.classes},
       {"--patch-dim", options.patch_size}}};
  for (const auto& [flag, size] : sizes) {
    require(size.value_or(1) > 0, flag, " ", size.value_or(1), " must be positive");
  }
  if (options.mock) {
    return make_mock_images(options);
  }
  return options.shapes ? make_shape_images(options) : open_stored_images(options);
}

void require_whole_patches(const ImageSet::Info& set, const std::vector<int64_t>& extent,
                           int64_t patch_size) {
  const int64_t common =
      std::accumulate(extent.begin(), extent.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
  if (common % patch_size == 0) {
    return;
  }
  constexpr int64_t kLargestListed = 1024;
  std::string divisors = "1";
  for (int64_t size = 2; size <= std::min(common, kLargestListed); ++size) {
    divisors += common % size == 0 ? concat(", ", size) : "";
  }
  throw InputError(concat("--patch-dim ", patch_size, " does not divide the images of ", set.name,
                          " (", describe_image(extent, set.channels), "); these sizes would: ",
                          divisors, ". --img-h and --img-w resize the images"));
}

ImageGeometry resolve_geometry(const ImageSet::Info& set, const ImageOptions& options) {
  const std::string own = describe_image(set.extent, set.channels);
  require(options.channels.value_or(set.channels) == set.channels, "--num-channels ",
          options.channels.value_or(0), " contradicts the images of ", set.name, " (", own,
          "); leave it out to use theirs");
  require(!options.depth || set.extent.size() == 3, "--img-d ", options.depth.value_or(0),
          " is for volumes, but the images of ", set.name, " are ", own);
  const Extent stored = as_extent(set.extent);
  // Of square images, one given side stands for both.
  const auto side = [&](size_t axis) {
    return stored[1] == stored[2] ? options.height.value_or(options.width.value_or(stored[axis]))
                                  : stored[axis];
  };
  const auto extent = as_sides({options.depth.value_or(stored[0]), options.height.value_or(side(1)),
                                options.width.value_or(side(2))},
                               set.extent.size() == 3);
  const int64_t classes = options.classes.value_or(set.classes);
  require(classes >= set.classes, "--num-classes ", classes, " is too few for ", set.name,
          ", whose labels go up to ", set.classes - 1, "; ", set.classes, " would work");
  require_whole_patches(set, extent, options.patch_size);

  ImageGeometry geometry{extent, set.channels, classes, options.patch_size, 1, set.channels};
  for (const int64_t length : extent) {
    const int64_t values = geometry.patch_count * geometry.patch_elements;
    require(length <= std::numeric_limits<int64_t>::max() / values, "the images of ", set.name,
            " (", describe_image(extent, set.channels), ") are too large");
    geometry.patch_count *= length / options.patch_size;
    geometry.patch_elements *= options.patch_size;
  }
  return geometry;
}

// `given` for each channel, or `otherwise` if none is given.
std::vector<double> per_channel(std::string_view flag, const std::vector<double>& given,
                                const std::vector<double>& otherwise, bool bounded) {
  if (given.empty()) {
    return otherwise;
  }
  require(given.size() == 1 || given.size() == otherwise.size(), flag, " has ", given.size(),
          " values; give one, or one for each of the images' channels (", otherwise.size(), ")");
  for (const double value : given) {
    require(!bounded || (value >= 0 && value <= 1), flag, " ", value,
            " is not on the scale 0 to 1; divide a value for 0 to 255 by 255");
  }
  return given.size() == 1 ? std::vector<double>(otherwise.size(), given[0]) : given;
}

// Arrays keep their own values, which may be in another unit than the model has seen.
void require_same_scale(const ImageSet& set, const std::vector<double>& mean,
                        const std::vector<double>& stddev) {
  constexpr double kFarOff = 10;
  const PixelMoments own = measure_pixels(set);
  for (size_t i = 0; i < mean.size(); ++i) {
    const bool is_constant = own.stddev[i] == 1;
    require(std::abs(own.mean[i] - mean[i]) < kFarOff * stddev[i] &&
                (is_constant || std::abs(std::log(own.stddev[i] / stddev[i])) < std::log(kFarOff)),
            "the model knows values of mean ", mean[i], " and deviation ", stddev[i],
            ", but those of ", set.info().name, " have ", own.mean[i], " and ", own.stddev[i],
            "; give --data-mean and --data-std on their scale, such as --data-mean ",
            c10::Join(" ", own.mean), " --data-std ", c10::Join(" ", own.stddev));
  }
}

}  // namespace

ImageData::ImageData(const ImageOptions& options)
    : options_(options),
      set_(open_image_set(options)),
      geometry_(resolve_geometry(set_->info(), options)) {
  PixelMoments moments{std::vector<double>(geometry_.channels, 0),
                       std::vector<double>(geometry_.channels, 1)};
  if (!options.mock && size(Split::train) > 0 && (options.mean.empty() || options.stddev.empty())) {
    moments = measure_pixels(*set_);
  }
  const std::string whose = options.checks_scale ? "the trained model's " : "";
  const bool bounded = set_->info().bounded;
  mean_ = per_channel(whose + "--data-mean", options.mean, moments.mean, bounded);
  stddev_ = per_channel(whose + "--data-std", options.stddev, moments.stddev, bounded);
  require(std::ranges::min(stddev_) > 0, "--data-std must be positive");
  if (options.checks_scale && !options.mock && !bounded) {
    require_same_scale(*set_, mean_, stddev_);
  }
}

int64_t ImageData::size(Split split) const { return set_->info().sizes[index_of(split)]; }

Split ImageData::part_of(Split split) const { return split; }
bool ImageData::has_raw_values() const { return !set_->info().bounded; }
std::vector<std::string> ImageData::notes() const { return {}; }
std::optional<std::vector<std::string>> ImageData::changes_since_format_1(uint64_t stored) const {
  return stored == fingerprint() ? std::optional(std::vector<std::string>()) : std::nullopt;
}

int64_t ImageData::item_of(Split split, int64_t sample) const {
  require(size(split) > 0, "there is no ", name_of(split), " part in ", set_->info().name);
  return SampleOrder(size(split), options_.seed, split)(sample);
}

std::string ImageData::locate(Split split, int64_t sample) const {
  return set_->locate(split, item_of(split, sample));
}

int64_t ImageData::label(Split split, int64_t sample) const {
  return set_->label(split, item_of(split, sample));
}

const std::vector<std::string>& ImageData::class_names() const { return set_->info().class_names; }

uint64_t ImageData::fingerprint() const {
  const int64_t count = size(Split::train);
  if (count == 0) {
    return 0;
  }
  const SampleOrder spread(count, 0, Split::train);
  uint64_t hash = scramble(count);
  for (int64_t i = 0; i < 1024; ++i) {
    hash = scramble(hash + set_->label(Split::train, spread(i)));
  }
  for (int64_t i = 0; i < 8; ++i) {
    if (!class_names()
             .empty()) {  // the file's bytes, since another JPEG library may round other pixels
      const MappedFile file(set_->locate(Split::train, spread(i)));
      hash = fingerprint_of(file.bytes().substr(file.bytes().size() / 2, 4096), hash);
      continue;
    }
    const Picture picture = set_->open(Split::train, spread(i));
    std::vector<float> row(picture.row_values());
    picture.read(picture.extent[0] / 2 * picture.extent[1] + picture.extent[1] / 2, 0,
                 picture.extent[2], row.data());
    hash = fingerprint_of(bytes_of<float>(row), hash);
  }
  return hash;
}

std::string describe_images(const ImageOptions& options) {
  const auto set = open_stored_images(options);
  const std::string text = verify_images(*set);
  const PixelMoments moments = measure_pixels(*set);
  return concat(text, "mean        ", c10::Join(" ", moments.mean), "\nstd         ",
                c10::Join(" ", moments.stddev), "\n");
}

}  // namespace vitpar::data
