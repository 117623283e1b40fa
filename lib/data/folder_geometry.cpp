// Infers the size, channels and scale of a dataset from its sample files, which may differ.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <mutex>

#include "class_folders.h"
#include "image_set.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"

namespace vitpar::data {
namespace {

// Calls `visit` with the paths of `count` readable files, or as many as kMostTried attempts find.
// Throws the first error if no file can be read.
void visit_sound_files(const FolderPart& part, int64_t count,
                       const std::function<void(const std::string&)>& visit) {
  constexpr int64_t kMostTried = 256;
  const SampleOrder order(std::ssize(part.files), 0, Split::train);
  std::optional<std::string> first_error;
  int64_t done = 0;
  for (int64_t i = 0; i < std::min(std::ssize(part.files), kMostTried) && done < count; ++i) {
    try {
      visit(part.files[order(i)].path);
      ++done;
    } catch (const InputError& error) {
      first_error = first_error.value_or(error.what());
    }
  }
  require(done > 0, first_error.value_or(""));
}

// Chooses the number of channels for a dataset whose sampled images are all grey.
int64_t channels_beside_grey(const FolderPart& part, std::vector<std::string>& notes) {
  if (std::ssize(part.files) > kMostFilesExamined) {
    notes.emplace_back(
        "the sampled images are grey, but there are too many to look for colour in each, so all "
        "get 3 channels; --num-channels 1 reads them as grey");
    return 3;
  }
  std::vector<uint8_t> is_colour(part.files.size());
  examine_files(spread_of_files(std::ssize(part.files)),
                [&](int64_t item) { is_colour[item] = probe_image(part.files[item].path).is_rgb; });
  const auto first = std::ranges::find(is_colour, 1);
  if (first == is_colour.end()) {
    return 1;
  }
  notes.push_back(fmt::format(
      "{} of the {} images are in colour, such as {}, so all get 3 channels; --num-channels 1 "
      "reads them as grey",
      std::ranges::count(is_colour, 1), is_colour.size(),
      part.files[first - is_colour.begin()].path));
  return 3;
}

}  // namespace

void infer_from_images(const FolderPart& part, const ImageOptions& options, ImageSet::Info& info) {
  constexpr int64_t kImagesToSize = 64;
  std::set<Extent> extents;
  std::map<int64_t, int64_t> images_by_bands;
  std::string colour, transparent, bounded, raw;  // a file of each kind
  visit_sound_files(part, kImagesToSize, [&](const std::string& path) {
    const auto [traits, picture] = decode_image_file(path, {.upright = options.upright});
    extents.insert(picture.extent);
    ++images_by_bands[traits.bands];
    colour = traits.is_rgb ? path : colour;
    transparent = traits.alpha ? path : transparent;
    (traits.bounded ? bounded : raw) = path;
  });
  require(bounded.empty() || raw.empty(), raw, " holds floats or signed numbers, but ", bounded,
          " holds pixels on the scale 0 to 1; a set needs one kind");
  info.format = options.needs_labels ? "images in class folders" : "image files";
  info.bounded = raw.empty();
  info.extent = as_sides(extents.size() == 1 ? *extents.begin() : Extent{1, 224, 224}, false);
  if (extents.size() > 1) {
    info.notes.emplace_back("the images have several sizes; each is fitted as --img-resize says");
  }
  if (!transparent.empty() && !options.over_white) {
    info.notes.push_back("transparency is dropped, as in " + transparent +
                         "; --img-alpha white lays such images over white");
  }

  const auto most_common =
      std::ranges::max_element(images_by_bands, {}, [](const auto& entry) { return entry.second; });
  const int64_t bands = most_common->first == 1 && !colour.empty() ? 3 : most_common->first;
  const int64_t wanted = options.channels.value_or(0);
  if ((wanted == 1 || wanted == 3) && (bands == 1 || !colour.empty())) {
    info.channels = wanted;
  } else {
    info.channels = bands == 1 && wanted == 0 ? channels_beside_grey(part, info.notes) : bands;
  }
  if (info.channels == 1 && !colour.empty()) {
    info.notes.push_back("colour images, such as " + colour + ", are read as grey");
  }
}

ArrayAxes axes_of_sample(const std::string& path, const ImageOptions& options) {
  StoredArray array = open_npy(path);
  array.values = array.values.unsqueeze(0);
  return with_all_axes(path, array, options);
}

void infer_from_arrays(std::span<const FolderPart> parts, const ImageOptions& options,
                       ImageSet::Info& info) {
  info.format = options.needs_labels ? ".npy files in class folders" : ".npy files";
  Extent least{}, most{};
  visit_sound_files(parts[parts[0].files.empty() ? 1 : 0], 1, [&](const std::string& path) {
    const ArrayAxes axes = axes_of_sample(path, options);
    least = most = axes.extent();
    info.extent = as_sides(most, axes.is_volume);
    info.channels = axes.array.values.size(4);
    info.bounded = axes.array.values.scalar_type() == at::kByte;
  });
  // The other files are read with the axes that were inferred from the first.
  const ImageOptions settled = with_settled_axes(options, info);
  std::mutex mutex;
  for (const FolderPart& part : parts) {
    examine_files(spread_of_files(std::ssize(part.files)), [&](int64_t item) {
      const Extent extent = axes_of_sample(part.files[item].path, settled).extent();
      const std::scoped_lock lock(mutex);
      for (size_t axis = 0; axis < extent.size(); ++axis) {
        least[axis] = std::min(least[axis], extent[axis]);
        most[axis] = std::max(most[axis], extent[axis]);
      }
    });
  }
  if (least == most) {
    return;
  }
  const bool is_volume = info.extent.size() == 3;
  const std::string range = fmt::format("the samples of {} have several sizes, from {} to {}",
                                        info.name, fmt::join(as_sides(least, is_volume), " x "),
                                        fmt::join(as_sides(most, is_volume), " x "));
  info.notes.push_back(range + "; each is fitted as --img-resize says");
  const std::array given{options.depth, options.height, options.width};
  std::string missing;
  for (size_t axis = 0; axis < given.size(); ++axis) {
    if (least[axis] != most[axis] && !given[axis]) {
      missing += fmt::format("{}--img-{}", missing.empty() ? "" : " and ", "dhw"[axis]);
    }
  }
  if (!missing.empty()) {
    info.size_question =
        range + "; give the model's with " + missing +
        ". Each sample is then cropped to its centre, unless --img-resize is squash";
  }
}

}  // namespace vitpar::data
