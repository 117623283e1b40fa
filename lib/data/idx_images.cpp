#include <algorithm>
#include <cctype>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "idx_array.h"
#include "image_set.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// The regular files of a folder, sorted, without hidden ones such as macOS's "._" twins.
std::vector<std::filesystem::path> visible_files(const std::string& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder, error);
  require(!error, "cannot read the folder of images ", folder, ": ", error.message());
  std::vector<std::filesystem::path> files;
  for (const auto& entry : entries) {
    if (entry.is_regular_file(error) && !entry.path().filename().string().starts_with('.')) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

// One spelling for a file's many names: "Train-images.idx3-ubyte.gz" is "-train-images-idx3-ubyte".
std::string canonical_name(const std::filesystem::path& file) {
  std::string name = "-";
  for (const unsigned char letter : file.filename().string()) {
    name += letter == '.' || letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  }
  return name.ends_with("-gz") ? name.substr(0, name.size() - 3) : name;
}

// The file with the images or the labels of a split. An unpacked file sorts before its gzipped
// twin, and so wins.
std::optional<std::string> find_idx_file(const std::vector<std::filesystem::path>& files,
                                         Split split, std::string_view kind) {
  const std::array<std::vector<std::string_view>, 3> words{
      {{"train"}, {"valid", "val"}, {"test", "t10k"}}};
  std::optional<std::string> found;
  for (const auto& file : files) {
    const std::string name = canonical_name(file);
    const auto names_split = [&](std::string_view word) {
      return name.find(concat('-', word, '-', kind, "-idx")) != std::string::npos;
    };
    if (name.ends_with("-ubyte") && std::ranges::any_of(words[index_of(split)], names_split)) {
      found = found.value_or(file.string());
      require(canonical_name(*found) == name, "both ", *found, " and ", file.string(), " hold ",
              name_of(split), " ", kind, "; keep one set in a folder");
    }
  }
  return found;
}

class IdxImages final : public ImageSet {
 public:
  explicit IdxImages(const std::string& folder) {
    info_.name = folder;
    const auto files = visible_files(folder);
    for (const Split split : kSplits) {
      const auto images = find_idx_file(files, split, "images");
      const auto labels = find_idx_file(files, split, "labels");
      if (images && labels) {
        // A test part with no valid part before it takes that place.
        add(split == Split::test && info_.sizes[1] == 0 ? Split::valid : split, *images, *labels);
      } else if (images || labels || split == Split::train) {
        throw InputError(concat(folder, " has no IDX file of ", name_of(split),
                                images ? " labels" : " images", ", such as ", name_of(split),
                                images ? "-labels-idx1" : "-images-idx3", "-ubyte or its .gz"));
      }
    }
  }

  int64_t label(Split split, int64_t item) const override { return labels_[index_of(split)][item]; }

  void copy(Split split, int64_t item, std::span<const PixelRun> runs, int64_t length,
            float* out) const override {
    const std::vector<uint8_t>& pixels = pixels_[index_of(split)];
    const uint8_t* image = &pixels[item * (std::ssize(pixels) / info_.sizes[index_of(split)])];
    const int64_t width = info_.extent.back();
    const int64_t channels = info_.channels;
    for (const PixelRun& run : runs) {
      const uint8_t* first = image + (((run.row * width) + run.x) * channels);
      out = std::transform(first, first + (length * channels), out,
                           [](uint8_t value) { return static_cast<float>(value) * (1.0F / 255); });
    }
  }

 private:
  void add(Split split, const std::string& images_path, const std::string& labels_path) {
    IdxArray images = read_idx_array(images_path);
    IdxArray labels = read_idx_array(labels_path);
    require(images.shape.size() >= 3 && images.shape.size() <= 5, images_path, " has ",
            images.shape.size(), " axes; images are [N, H, W], [N, H, W, C] or [N, D, H, W, C]");
    require(labels.shape.size() == 1, labels_path, " has ", labels.shape.size(),
            " axes; labels have one");
    require(images.shape[0] == labels.shape[0], images_path, " has ", images.shape[0],
            " images, but ", labels_path, " has ", labels.shape[0], " labels");

    const bool grey = images.shape.size() == 3;
    const int64_t channels = grey ? 1 : images.shape.back();
    const std::vector<int64_t> extent(images.shape.begin() + 1,
                                      images.shape.end() - (grey ? 0 : 1));
    if (split == Split::train) {
      info_.extent = extent;
      info_.channels = channels;
    }
    require(extent == info_.extent && channels == info_.channels, "the images in ", images_path,
            " differ in size from the train images");

    info_.classes = std::max<int64_t>(info_.classes, std::ranges::max(labels.values) + 1);
    info_.sizes[index_of(split)] = images.shape[0];
    pixels_[index_of(split)] = std::move(images.values);
    labels_[index_of(split)] = std::move(labels.values);
  }

  std::array<std::vector<uint8_t>, 3> pixels_;
  std::array<std::vector<uint8_t>, 3> labels_;
};

}  // namespace

std::unique_ptr<ImageSet> open_idx_images(const std::string& folder) {
  return std::make_unique<IdxImages>(folder);
}

}  // namespace vitpar::data
