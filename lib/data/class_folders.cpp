// Sets with a folder for each split, and in that one for each class, as in ImageNet.

#include <algorithm>
#include <fstream>
#include <set>

#include "files.h"
#include "image_set.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"
#include "vitpar/ops/softmax_shard.h"

namespace vitpar::data {
namespace {

constexpr int64_t kImagesToSize = 64;
constexpr int kDeepestFolder = 16;  // links may form a loop

// Whether it is a sample. Other files are strays, but an image that is passed over is lost data.
bool is_sample_file(const std::filesystem::path& path) {
  static const std::set<std::string> kRead{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".npy"};
  static const std::set<std::string> kUnread{".avif", ".bmp", ".dcm", ".exr",  ".gif", ".heic",
                                             ".jp2",  ".jxl", ".mha", ".nii",  ".npz", ".nrrd",
                                             ".pgm",  ".ppm", ".tif", ".tiff", ".webp"};
  const bool gzipped = lower_case(path.extension()) == ".gz";
  const std::string extension = lower_case((gzipped ? path.stem() : path).extension());
  require(!kUnread.contains(extension) && !(gzipped && kRead.contains(extension)), "the format of ",
          path.native(), " is not supported; convert it to JPEG, PNG or .npy");
  if (kRead.contains(extension)) {
    return true;
  }
  require(exists(path), path.native(), " is a link to nothing");
  // Downloaded images often have no extension, or a wrong one.
  std::array<char, 4> opening{};
  if (is_regular_file(path)) {
    std::ifstream(path).read(opening.data(), opening.size());
  }
  const std::string_view magic(opening.data(), opening.size());
  return magic.starts_with("\xFF\xD8\xFF") || magic == "\x89PNG";
}

bool is_npy_file(const std::string& path) { return lower_case(path).ends_with(".npy"); }

class ClassFolders final : public ImageSet {
 public:
  ClassFolders(const ImageOptions& options, const std::vector<std::string>& classes)
      : options_(options) {
    info_ = {.name = options.folder, .class_names = classes};
    auto& samples = samples_[index_of(Split::valid)];
    add_files(samples, options.folder, 0, 0);
    require(!samples.empty(), options.folder, " has no JPEG, PNG or .npy file");
    const auto folder_of = [](const Sample& sample) {
      return std::filesystem::path(sample.path).parent_path().filename().string();
    };
    std::set<std::string> folders;
    std::ranges::transform(samples, std::inserter(folders, folders.end()), folder_of);
    if (options.classes_may_be_renamed && folders.size() == classes.size() &&
        std::ranges::none_of(classes, [&](const auto& name) { return folders.contains(name); })) {
      info_.class_names.assign(folders.begin(), folders.end());
    }
    const auto& names = info_.class_names;
    for (Sample& sample : samples) {
      const auto known = std::ranges::find(names, folder_of(sample));
      sample.label = known == names.end() ? ops::kIgnoreTarget : known - names.begin();
    }
    info_.sizes[index_of(Split::valid)] = std::ssize(samples);
    find_geometry();
  }

  explicit ClassFolders(const ImageOptions& options) : options_(options) {
    info_.name = options.folder;
    const auto entries = list_folder(options.folder);
    for (const Split split : kSplits) {
      std::vector<std::filesystem::path> found;
      std::ranges::copy_if(entries, std::back_inserter(found), [&](const auto& entry) {
        return std::ranges::count(words_for(split), lower_case(entry.filename())) > 0 &&
               is_directory(entry);
      });
      if (found.size() > 1) {
        throw InputError(concat("both ", found[0].native(), " and ", found[1].native(), " are the ",
                                name_of(split), " split; keep one"));
      }
      if (!found.empty()) {
        add(split, found[0]);
      } else if (split == Split::train) {
        return;
      }
    }
    if (options.known_classes) {
      renumber(*options.known_classes);
    }
    find_geometry();
  }

  int64_t label(Split split, int64_t item) const override {
    return samples_[index_of(split)][item].label;
  }
  std::string locate(Split split, int64_t item) const override {
    return samples_[index_of(split)][item].path;
  }

  Picture open(Split split, int64_t item) const override {
    const std::string path = locate(split, item);
    if (!is_npy_file(path)) {
      return decode_image(path, info_.channels);
    }
    const auto [array, is_volume] = with_all_axes(path, map_npy(path).unsqueeze(0), options_);
    require(is_volume == (info_.extent.size() == 3) && array.size(4) == info_.channels &&
                (array.scalar_type() == at::kByte) == info_.bounded,
            path, " differs in its axes, channels or type from ", first_path());
    return picture_of_array(array[0]);
  }

  Picture open_view(Split split, int64_t item, const View& view) const override {
    const std::string path = locate(split, item);
    return is_npy_file(path) ? ImageSet::open_view(split, item, view)
                             : decode_image(path, info_.channels, view);
  }

 private:
  struct Sample {
    std::string path;
    int64_t label = 0;
  };

  void add(Split split, const std::filesystem::path& folder) {
    const size_t place = place_of(split);
    auto& samples = samples_[place];
    auto& names = info_.class_names;
    for (const auto& entry : list_folder(folder)) {
      if (!is_directory(entry)) {
        require(!is_sample_file(entry), entry.native(), " is in no class folder; ",
                split == Split::train ? "move it into one"
                                      : "move it into one, or rename a split that has no labels");
        continue;
      }
      const std::string name = entry.filename();
      if (split == Split::train) {
        names.push_back(name);
      }
      const auto known = std::ranges::lower_bound(names, name);
      require(known != names.end() && *known == name, entry.native(),
              " is a class that the train split does not have");
      const size_t before = samples.size();
      add_files(samples, entry, known - names.begin(), 0);
      require(split != Split::train || samples.size() > before, "the class folder ", entry.native(),
              " has no JPEG, PNG or .npy file");
    }
    require(!samples.empty(), folder.native(), " has no class folder with images");
    info_.classes = std::ssize(names);
    info_.sizes[place] = std::ssize(samples);
  }

  void renumber(const std::vector<std::string>& classes) {
    std::vector<int64_t> numbers;
    for (const std::string& name : info_.class_names) {
      numbers.push_back(std::ranges::find(classes, name) - classes.begin());
      if (numbers.back() == std::ssize(classes)) {
        return;
      }
    }
    for (auto& samples : samples_) {
      for (Sample& sample : samples) {
        sample.label = numbers[sample.label];
      }
    }
    info_.class_names = classes;
    info_.classes = std::ssize(classes);
  }

  void add_files(std::vector<Sample>& samples, const std::filesystem::path& folder, int64_t label,
                 int depth) {
    require(depth < kDeepestFolder, folder.native(), " is too deep; is there a loop of links?");
    for (const auto& entry : list_folder(folder)) {
      // The name decides first, because a million calls of stat would take minutes on a cluster.
      if (is_sample_file(entry)) {
        const auto& first = samples_[0].empty() && samples.empty() ? entry.native() : first_path();
        require(is_npy_file(entry) == is_npy_file(first),
                "a set holds either .npy files or images, ", "but this one has ", first, " and ",
                entry.native());
        samples.push_back({entry, label});
      } else if (is_directory(entry)) {
        add_files(samples, entry, label, depth + 1);
      }
    }
  }

  const std::vector<Sample>& first_part() const { return samples_[samples_[0].empty() ? 1 : 0]; }
  const std::string& first_path() const { return first_part()[0].path; }

  void find_geometry() {
    const std::string& first = first_path();
    if (is_npy_file(first)) {
      const auto [array, is_volume] = with_all_axes(first, map_npy(first).unsqueeze(0), options_);
      info_.format = ".npy files in class folders";
      info_.extent = as_sides({array.size(1), array.size(2), array.size(3)}, is_volume);
      info_.channels = array.size(4);
      info_.bounded = array.scalar_type() == at::kByte;
      return;
    }
    info_.format = "images in class folders";
    const SampleOrder order(std::ssize(first_part()), 0, Split::train);
    std::set<Extent> extents;
    int64_t channels = 1;
    for (int64_t i = 0; i < std::min(std::ssize(first_part()), kImagesToSize); ++i) {
      const Picture picture = decode_image(first_part()[order(i)].path, 0);
      extents.insert(picture.extent);
      channels = std::max(channels, picture.channels);
    }
    info_.extent = as_sides(extents.size() == 1 ? *extents.begin() : Extent{1, 224, 224}, false);
    info_.channels = options_.channels.value_or(channels);
    require(info_.channels == 1 || info_.channels == 3, "--num-channels ", info_.channels,
            ": JPEG and PNG files are read with 1 or 3");
  }

  ImageOptions options_;
  std::array<std::vector<Sample>, 3> samples_;
};

}  // namespace

std::unique_ptr<ImageSet> open_class_folders(const ImageOptions& options) {
  auto set = std::make_unique<ClassFolders>(options);
  if (set->info().sizes[0] > 0) {
    return set;
  }
  return options.known_classes ? std::make_unique<ClassFolders>(options, *options.known_classes)
                               : nullptr;
}

}  // namespace vitpar::data
