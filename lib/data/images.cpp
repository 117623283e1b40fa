// Opens the image source that the options name, and resolves the model's image and patch sizes.

#include "vitpar/data/images.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>

#include "image_set.h"
#include "io/files.h"
#include "token_file.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::data {
namespace {

// Returns null if the folder holds no dataset.
std::unique_ptr<ImageSet> find_stored_images(ImageOptions options) {
  for (const auto open : {open_image_arrays, open_class_folders}) {
    if (auto set = open(options)) {
      return set;
    }
  }
  // An archive usually unpacks into one folder.
  auto folders = io::list_folder(options.folder);
  std::erase_if(folders, [](const auto& entry) { return !is_user_folder(entry); });
  if (folders.size() != 1 || is_symlink(folders[0])) {
    return nullptr;
  }
  options.folder = folders[0];
  return find_stored_images(options);
}

std::unique_ptr<ImageSet> open_stored_images(const ImageOptions& options) {
  if (auto set = find_stored_images(options)) {
    return set;
  }
  require(options.known_classes || !options.needs_labels, options.folder,
          " holds no images to train on; it needs a folder for each class, alone or inside one "
          "named train, "
          "train_images.npy with train_labels.npy, IDX files such as train-images-idx3-ubyte, or "
          "the binary version of CIFAR. Only --task mae needs no classes");
  return open_loose_images(options);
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
       {"--max-train-samples", options.max_train_samples}}};
  for (const auto& [flag, size] : sizes) {
    require(size.value_or(1) > 0, flag, " ", size.value_or(1), " must be positive");
  }
  const auto [operations, magnitude] = options.rand_augment;
  require(operations >= 0 && magnitude >= 0 && magnitude <= 30, "--rand-augment ", operations, " ",
          magnitude, " needs a count of operations and a magnitude from 0 to 30");
  if (options.mock) {
    return make_mock_images(options);
  }
  return options.shapes ? make_shape_images(options) : open_stored_images(options);
}

std::unique_ptr<ImageSet> open_train_subset(const ImageOptions& options) {
  auto set = open_image_set(options);
  return options.max_train_samples && set->info().sizes[0] > 0
             ? with_first_images(std::move(set), *options.max_train_samples)
             : std::move(set);
}

ImageGeometry resolve_geometry(const ImageSet::Info& set, const ImageOptions& options) {
  const std::string own = describe_image(set.extent, set.channels);
  require(options.channels.value_or(set.channels) == set.channels, "--num-channels ",
          options.channels.value_or(0), " contradicts the images of ", set.name, " (", own,
          "); they need a model with --num-channels ", set.channels);
  require(set.size_question.empty(), set.size_question);
  require(!options.depth || set.extent.size() == 3, "--img-d ", options.depth.value_or(0),
          " is for volumes, but the images of ", set.name, " are ", own);
  const Extent stored = as_extent(set.extent);
  // For square images, a height or width alone sets both.
  const auto side = [&](size_t axis) {
    return stored[1] == stored[2] ? options.height.value_or(options.width.value_or(stored[axis]))
                                  : stored[axis];
  };
  const auto extent = as_sides({options.depth.value_or(stored[0]), options.height.value_or(side(1)),
                                options.width.value_or(side(2))},
                               set.extent.size() == 3);
  const int64_t classes = options.classes.value_or(set.classes);
  require(classes >= set.classes || !options.known_classes, "the labels of ", set.name,
          " go up to ", set.classes - 1, ", but the model has ", classes,
          " classes; add classes with --finetune");
  require(classes >= set.classes, "--num-classes ", classes, " is too few for ", set.name,
          ", whose labels go up to ", set.classes - 1, "; ", set.classes, " would work");

  const PatchGrid grid(extent, options.patch_size);
  ImageGeometry geometry{extent, set.channels, options.needs_labels ? classes : 0, grid.patch,
                         1,      set.channels};
  const auto multiply = [&](int64_t& size, int64_t by) {
    const int64_t values = geometry.patch_count * geometry.patch_elements;
    require(by <= std::numeric_limits<int64_t>::max() / 2 / values, "the images of ", set.name,
            " (", describe_image(extent, set.channels), "), or their patches, are too large");
    size *= by;
  };
  for (size_t axis = 0; axis < extent.size(); ++axis) {
    multiply(geometry.patch_count, (extent[axis] - 1) / grid.patch[axis] + 1);
    multiply(geometry.patch_elements, grid.patch[axis]);
  }
  return geometry;
}

// The lines quote file names, which may hold any bytes.
std::vector<std::string> printable_lines(std::vector<std::string> lines) {
  std::ranges::transform(lines, lines.begin(), printable);
  return lines;
}

}  // namespace

uint64_t sampled_fingerprint(int64_t count, const std::function<int64_t(int64_t)>& label,
                             const std::function<std::string(int64_t)>& content) {
  if (count == 0) {
    return 0;
  }
  const SampleOrder spread(count, 0, Split::train);
  uint64_t hash = scramble(count);
  for (int64_t i = 0; i < 1024; ++i) {
    hash = scramble(hash + label(spread(i)));
  }
  for (int64_t i = 0; i < 8; ++i) {
    hash = fingerprint_of(content(spread(i)), hash);
  }
  return hash;
}

uint64_t ImageSet::fingerprint() const {
  const auto middle_row = [&](int64_t item) {
    const Picture picture = open(Split::train, item);
    std::vector<float> row(picture.row_values());
    picture.read(picture.extent[0] / 2 * picture.extent[1] + picture.extent[1] / 2, 0,
                 picture.extent[2], row.data());
    return std::string(io::bytes_of<float>(row));
  };
  return sampled_fingerprint(
      info_.sizes[0], [&](int64_t item) { return label(Split::train, item); }, middle_row);
}

// The default fingerprint is the one that format 1 has.
std::optional<std::vector<std::string>> ImageSet::changes_since_format_1(uint64_t stored) const {
  return stored == ImageSet::fingerprint() ? std::optional(std::vector<std::string>())
                                           : std::nullopt;
}

ImageData::ImageData(const ImageOptions& options)
    : options_(options),
      set_(open_train_subset(options)),
      geometry_(resolve_geometry(set_->info(), options)) {
  Normalisation chosen = choose_normalisation(*set_, options);
  mean_ = std::move(chosen.mean);
  stddev_ = std::move(chosen.stddev);
  scale_notes_ = std::move(chosen.notes);
}

int64_t ImageData::size(Split split) const { return set_->info().sizes[index_of(split)]; }

Split ImageData::part_of(Split split) const {
  return split == Split::valid && set_->info().valid_is_test ? Split::test : split;
}

bool ImageData::has_raw_values() const { return !set_->info().bounded; }

std::vector<std::string> ImageData::notes() const {
  const ImageSet::Info& info = set_->info();
  const bool is_fitted = info.extent != geometry_.extent;
  std::vector<std::string> lines{fmt::format(
      "{} of {}; mean {:.4g}, deviation {:.4g}, {}{}",
      info.extent.size() == 3 ? "volumes" : "images",
      describe_image(geometry_.extent, geometry_.channels), fmt::join(mean_, " "),
      fmt::join(stddev_, " "), info.bounded ? "on the scale 0 to 1" : "in the data's own unit",
      is_fitted ? fmt::format("; fitted from {}", fmt::join(info.extent, " x ")) : "")};
  if (const PatchGrid grid = geometry_.grid(); grid.is_padded()) {
    lines.push_back(fmt::format("patches of {} do not divide that size, so it is padded to {}",
                                fmt::join(grid.patch, " x "), fmt::join(grid.padded(), " x ")));
  }
  lines.insert(lines.end(), info.notes.begin(), info.notes.end());
  lines.insert(lines.end(), scale_notes_.begin(), scale_notes_.end());
  return printable_lines(lines);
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

uint64_t ImageData::fingerprint() const { return size(Split::train) > 0 ? set_->fingerprint() : 0; }

std::optional<std::vector<std::string>> ImageData::changes_since_format_1(
    uint64_t fingerprint) const {
  const auto lines = set_->changes_since_format_1(fingerprint);
  return lines ? std::optional(printable_lines(*lines)) : std::nullopt;
}

std::string describe_images(const ImageOptions& options) {
  const auto set = open_stored_images(options);
  std::string text = verify_images(*set);
  const PixelMoments moments = measure_pixels(*set, first_split(*set));
  text += fmt::format("mean        {}\nstd         {}\n", c10::Join(" ", moments.mean),
                      c10::Join(" ", moments.stddev));
  std::vector<std::string> notes = set->info().notes;
  std::ranges::copy(doubts_about_scale(*set, moments), std::back_inserter(notes));
  for (const std::string& note : printable_lines(notes)) {
    text += "note        " + note + "\n";
  }
  return text;
}

}  // namespace vitpar::data
