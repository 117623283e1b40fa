// Datasets with a folder for each split, and inside that a folder for each class, as in ImageNet.

#include "class_folders.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "classes.h"
#include "io/files.h"
#include "vitpar/core/error.h"
#include "vitpar/ops/softmax_shard.h"

namespace vitpar::data {
namespace {

using PartFolders = std::map<Split, std::filesystem::path>;

bool names_part(const std::filesystem::path& entry, Split split) {
  return std::ranges::count(words_for(split), io::lower_case(entry.filename())) > 0;
}

std::optional<std::filesystem::path> find_part_folder(
    const std::vector<std::filesystem::path>& entries, Split split) {
  std::optional<std::filesystem::path> found;
  for (const auto& entry : entries) {
    if (names_part(entry, split) && is_directory(entry)) {
      require(!found, "both ", found.value_or("").native(), " and ", entry.native(), " are the ",
              name_of(split), " split; keep one");
      found = entry;
    }
  }
  // A split's archive often unpacks into a second folder of the same name, as in train/train.
  const auto inner = found.value_or("") / found.value_or("").filename();
  if (found && is_directory(inner)) {
    auto others = io::list_folder(*found);
    std::erase_if(others,
                  [&](const auto& entry) { return entry == inner || is_system_entry(entry); });
    return others.empty() ? inner : found;
  }
  return found;
}

bool needs_train_images(const ImageOptions& options) {
  return !options.known_classes || options.needs_train_part;
}

bool is_name_for_unlabelled(const std::string& name) {
  return std::set<std::string>{"images", "unknown", "unlabeled", "unlabelled"}.contains(
      io::lower_case(name));
}

std::string first_few_classes(const std::vector<std::string>& names) {
  constexpr size_t kListed = 8;
  return fmt::format("'{}'{}",
                     fmt::join(std::span(names).first(std::min(names.size(), kListed)), "', '"),
                     names.size() > kListed ? ", ..." : "");
}

class ClassFolders final : public ImageSet {
 public:
  // Takes all the images under the folder as the valid split.
  explicit ClassFolders(const ImageOptions& options) : options_(options) {
    info_.name = options.folder;
    FolderPart& part = parts_[index_of(Split::valid)];
    part.folder = options.folder;
    finder_.add_files(part.files, part.folder, 0);
    require(!part.files.empty(), options.folder, finder_.what_is_read());
    finder_.finish(part);
    label_loose_images(part);
    info_.sizes[index_of(Split::valid)] = std::ssize(part.files);
    infer_geometry();
  }

  // Takes a folder for each split that the dataset has, which must include the train split.
  ClassFolders(const ImageOptions& options, const PartFolders& folders) : options_(options) {
    info_.name = options.folder;
    for (const auto& [split, folder] : folders) {
      options.needs_labels ? add(split, folder) : add_unlabelled(split, folder);
    }
    infer_geometry();
  }

  int64_t label(Split split, int64_t item) const override {
    return parts_[index_of(split)].files[item].label;
  }
  std::string locate(Split split, int64_t item) const override {
    return parts_[index_of(split)].files[item].path;
  }

  Picture open(Split split, int64_t item) const override {
    const std::string path = locate(split, item);
    return holds_arrays_ ? open_array(path) : on_scale(path, decode_image_file(path, decoding()));
  }

  Picture open_view(Split split, int64_t item, const View& view) const override {
    const std::string path = locate(split, item);
    return holds_arrays_ ? ImageSet::open_view(split, item, view)
                         : on_scale(path, decode_image_file(path, decoding(), view));
  }

  // With no labels, the outermost folders stand for the classes.
  std::vector<int64_t> train_groups() const override {
    const size_t top = (parts_[0].folder / "").native().size();
    std::map<std::string, int64_t> folders;
    std::vector<int64_t> groups;
    for (const auto& [path, label] : parts_[0].files) {
      const size_t end = path.find('/', top);
      const auto folder = path.substr(top, end == std::string::npos ? 0 : end - top);
      groups.push_back(folders.emplace(folder, std::ssize(folders)).first->second);
    }
    return folders.size() > 1 ? groups : std::vector<int64_t>();
  }

  uint64_t fingerprint() const override { return fingerprint_of_files(parts_[0]); }

  std::optional<std::vector<std::string>> changes_since_format_1(uint64_t stored) const override {
    return changes_in_folders(parts_, decoding(), stored);
  }

 private:
  Decoding decoding() const { return {info_.channels, options_.upright, options_.over_white}; }

  Picture on_scale(const std::string& path, const DecodedImage& image) const {
    require(image.traits.bounded == info_.bounded, path,
            " differs from the set's other images in whether it holds floats or signed numbers");
    return image.picture;
  }

  Picture open_array(const std::string& path) const {
    const ArrayAxes axes = axes_of_sample(path, settled_);
    const at::Tensor& values = axes.array.values;
    const bool is_bounded = values.scalar_type() == at::kByte;
    const bool has_model_size = options_.depth || options_.height || options_.width;
    const auto extent = as_sides(axes.extent(), axes.is_volume);
    // Start-up examines only some files of a large dataset, so each file is checked here too.
    if (extent.size() != info_.extent.size() || values.size(4) != info_.channels ||
        is_bounded != info_.bounded ||
        (extent != info_.extent && !has_model_size && info_.size_question.empty())) {
      const auto kind = [](bool bounded) { return bounded ? ", of bytes" : ", not of bytes"; };
      throw InputError(
          fmt::format("{} differs in its axes, channels or type from the set: it is {}{}, and the "
                      "others are {}{}",
                      path, describe_image(extent, values.size(4)), kind(is_bounded),
                      describe_image(info_.extent, info_.channels), kind(info_.bounded)));
    }
    return axes.picture(0);
  }

  // The label for each of the sorted folder names; -1 if the model has no such class.
  std::vector<int64_t> choose_classes(const std::vector<std::string>& names, bool are_loose) {
    std::vector<std::string>& classes = info_.class_names;
    if (options_.known_classes) {
      classes = known_or_numbered(*options_.known_classes, options_.classes.value_or(0), names);
    }
    if (classes.empty() && !are_loose) {
      std::ranges::transform(names, std::back_inserter(classes), normalised_name);
      classes.erase(std::unique(classes.begin(), classes.end()), classes.end());
    }
    info_.classes = are_loose ? 0 : std::ssize(classes);
    std::vector<int64_t> labels = match_classes(names, classes, options_.classes_may_be_renamed);
    const auto first = std::ranges::find_if(labels, [](int64_t label) { return label >= 0; });
    if (first != labels.end() && labels != match_by_name(names, classes)) {
      const std::string& name = names[first - labels.begin()];
      const bool by_number = labels == match_classes(names, classes, /*may_be_renamed=*/false);
      info_.notes.push_back(fmt::format(
          "no folder has a class's name, so the folders stand for the model's classes {}: {} is {}",
          by_number ? "by number" : "in their order", name, classes[*first]));
    }
    return labels;
  }

  void label_loose_images(FolderPart& part) {
    const auto folder_of = [](const SampleFile& file) {
      return std::filesystem::path(file.path).parent_path();
    };
    // The top folder may match a class by its name, but not by number or by order.
    const std::filesystem::path top = (part.folder / "").parent_path();
    std::map<std::string, int64_t> label_of;
    for (const SampleFile& file : part.files) {
      if (const auto folder = folder_of(file); folder != top) {
        label_of[folder.filename()] = -1;
      }
    }
    std::vector<std::string> names;
    names.reserve(label_of.size());
    for (const auto& [name, label] : label_of) {
      names.push_back(name);
    }
    sort_classes(names);
    const std::vector<int64_t> labels = choose_classes(names, /*are_loose=*/true);
    for (size_t i = 0; i < names.size(); ++i) {
      label_of[names[i]] = labels[i];
    }
    label_of.emplace(top.filename(), match_by_name({top.filename()}, info_.class_names)[0]);
    for (SampleFile& file : part.files) {
      const int64_t label = label_of.at(folder_of(file).filename());
      file.label = label < 0 ? ops::kIgnoreTarget : label;
    }
    const auto outermost = [&](const SampleFile& file) {
      return *std::filesystem::path(file.path).lexically_relative(top).begin();
    };
    info_.valid_is_test =
        names_part(top, Split::test) || (names_part(outermost(part.files[0]), Split::test) &&
                                         outermost(part.files[0]) == outermost(part.files.back()));
  }

  void add_unlabelled(Split split, const std::filesystem::path& folder) {
    const size_t place = claim_place(split);
    FolderPart& part = parts_[place];
    part.folder = folder;
    finder_.add_files(part.files, folder, ops::kIgnoreTarget);
    require(!part.files.empty(), folder.native(), finder_.what_is_read());
    finder_.finish(part);
    info_.sizes[place] = std::ssize(part.files);
  }

  void add(Split split, const std::filesystem::path& folder) {
    std::vector<std::string> names;
    std::string stray;  // an image beside the class folders
    for (const auto& entry : finder_.list(folder)) {
      if (is_directory(entry)) {
        names.push_back(entry.filename());
      } else if (finder_.classify(entry) == SampleFinder::Kind::sample && stray.empty()) {
        stray = entry;
      }
    }
    // A test split with no labels is usual in competitions.
    if (split == Split::test &&
        (names.empty() ? !stray.empty()
                       : match_by_name(names, train_folders_) == std::vector<int64_t>{-1} &&
                             is_name_for_unlabelled(names[0]))) {
      add_unlabelled(split, folder);
      info_.notes.push_back(
          folder.native() +
          " has no class folders, so it gets no score; --predictions-file takes its images");
      return;
    }
    require(stray.empty(), stray, " is in no class folder; move it into one",
            split == Split::valid ? ", or rename its folder to test if it has no labels" : "");
    if (split == Split::train) {
      train_folders_ = names;
      sort_classes(train_folders_);
      train_labels_ = choose_classes(train_folders_, /*are_loose=*/false);
    }
    const size_t place = claim_place(split);
    FolderPart& part = parts_[place];
    part.folder = folder;
    const std::vector<int64_t> in_train = match_by_name(names, train_folders_);
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string path = folder / names[i];
      require(in_train[i] >= 0, path,
              " is a class that the train split does not have; rename or move it");
      const int64_t label = train_labels_[in_train[i]];
      if (label < 0) {
        throw InputError(
            fmt::format("{} is none of the model's classes, which are {}; rename the folder, or "
                        "learn a new class with --finetune",
                        path, first_few_classes(info_.class_names)));
      }
      const size_t before = part.files.size();
      finder_.add_files(part.files, path, label);
      require(split != Split::train || part.files.size() > before, "the class folder ", path,
              finder_.what_is_read());
    }
    require(!part.files.empty(), folder.native(), " has no class folder with images");
    finder_.finish(part);
    info_.sizes[place] = std::ssize(part.files);
  }

  void infer_geometry() {
    std::ranges::copy(finder_.notes(), std::back_inserter(info_.notes));
    const FolderPart& first = parts_[index_of(first_split(*this))];
    holds_arrays_ = is_npy_file(first.files[0].path);
    if (holds_arrays_) {
      infer_from_arrays(parts_, options_, info_);
      settled_ = with_settled_axes(options_, info_);
    } else {
      infer_from_images(first, options_, info_);
    }
  }

  ImageOptions options_;
  ImageOptions settled_;  // the options with the axes of .npy samples fixed
  SampleFinder finder_;
  std::array<FolderPart, 3> parts_;
  std::vector<std::string> train_folders_;  // their names, in the order of classes
  std::vector<int64_t> train_labels_;
  bool holds_arrays_ = false;
};

}  // namespace

std::unique_ptr<ImageSet> open_class_folders(const ImageOptions& options) {
  const auto entries = io::list_folder(options.folder);
  const auto train = find_part_folder(entries, Split::train);
  if (!train) {
    const bool trains = needs_train_images(options);
    if (!options.needs_labels) {
      // All of its images would be trained on.
      for (const Split split : {Split::valid, Split::test}) {
        const auto held_out = find_part_folder(entries, split);
        require(!trains || !held_out, options.folder, " has ", held_out.value_or("").native(),
                " but no folder named train; move the other images into one");
      }
      return nullptr;
    }
    // Class folders with no split above them are the train split, as in torchvision's ImageFolder.
    return trains && std::ranges::count_if(entries, is_user_folder) > 1 &&
                   !find_part_folder(entries, Split::valid) &&
                   !find_part_folder(entries, Split::test)
               ? std::make_unique<ClassFolders>(options,
                                                PartFolders{{Split::train, options.folder}})
               : nullptr;
  }
  // A folder named "train" may be one of the model's classes, the vehicle, and not a split.
  if (options.known_classes &&
      std::ranges::count(*options.known_classes, train->filename().string()) > 0 &&
      std::ranges::any_of(io::list_folder(*train), has_sample_extension)) {
    return nullptr;
  }
  PartFolders folders;
  for (const Split split : kSplits) {
    if (const auto folder = find_part_folder(entries, split)) {
      folders[split] = *folder;
    }
  }
  return std::make_unique<ClassFolders>(options, folders);
}

std::unique_ptr<ImageSet> open_loose_images(const ImageOptions& options) {
  if (!options.needs_labels && needs_train_images(options)) {
    return std::make_unique<ClassFolders>(options, PartFolders{{Split::train, options.folder}});
  }
  return std::make_unique<ClassFolders>(options);
}

}  // namespace vitpar::data
