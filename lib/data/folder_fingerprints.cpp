// Fingerprints of class folders, which tell a resumed run whether its samples have changed.

#include <fmt/format.h>

#include <atomic>
#include <fstream>

#include "class_folders.h"
#include "classes.h"
#include "image_set.h"
#include "io/files.h"
#include "token_file.h"

namespace vitpar::data {
namespace {

constexpr int64_t kFilesToHash = 10'000;

// Reads raw bytes, since JPEG libraries decode slightly different pixels. Empty if unreadable.
std::string middle_of_file(const std::string& path) {
  constexpr int64_t kBytes = 4096;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    return {};
  }
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  std::string bytes(kBytes, '\0');
  file.seekg(static_cast<int64_t>(file.tellg()) / 2);
  bytes.resize(file.read(bytes.data(), kBytes).gcount());
  return bytes;
}

// Format 1 took JPEG and PNG by name or content, and .npy by name, in every folder.
void add_format_1_files(std::vector<SampleFile>& files, const std::filesystem::path& folder,
                        int64_t label, int depth) {
  static const std::set<std::string> kRead{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".npy"};
  constexpr int kDeepest = 16;
  for (const auto& entry : io::list_folder(folder)) {
    if (kRead.contains(io::lower_case(entry.extension()))) {
      files.push_back({entry, label});
    } else if (is_regular_file(entry)) {
      std::string magic(4, '\0');
      std::ifstream(entry).read(magic.data(), std::ssize(magic));
      if (magic.starts_with("\xFF\xD8\xFF") || magic == "\x89PNG") {
        files.push_back({entry, label});
      }
    } else if (is_directory(entry) && depth < kDeepest) {
      add_format_1_files(files, entry, label, depth + 1);
    }
  }
}

// Format 1 numbered the classes in the byte order of their names.
std::vector<SampleFile> format_1_files(const std::filesystem::path& part) {
  std::vector<SampleFile> files;
  int64_t label = 0;
  for (const auto& entry : io::list_folder(part)) {
    if (is_directory(entry)) {
      add_format_1_files(files, entry, label++, 0);
    }
  }
  return files;
}

uint64_t format_1_fingerprint(const std::vector<SampleFile>& files) {
  return sampled_fingerprint(
      std::ssize(files), [&](int64_t item) { return files[item].label; },
      [&](int64_t item) { return middle_of_file(files[item].path); });
}

// Adds a line about the files, if there are any.
void note_files(std::vector<std::string>& lines, const FolderPart& part,
                const std::vector<std::string>& paths, std::string_view what) {
  if (!paths.empty()) {
    lines.push_back(fmt::format("files in {} that {}: {}, such as {}", part.folder.native(), what,
                                paths.size(), paths[0]));
  }
}

void compare_lists(std::vector<std::string>& lines, const FolderPart& part,
                   const std::vector<SampleFile>& before, bool is_train) {
  std::map<std::string_view, int64_t> labels;
  for (const SampleFile& file : before) {
    labels[file.path] = file.label;
  }
  std::vector<std::string> added, relabelled, dropped;
  for (const SampleFile& file : part.files) {
    const auto old = labels.extract(file.path);
    if (!old) {
      added.push_back(file.path);
    } else if (is_train && old.mapped() != file.label) {
      relabelled.push_back(file.path);
    }
  }
  dropped.reserve(labels.size());
  for (const auto& [path, label] : labels) {
    dropped.emplace_back(path);
  }
  const std::string effect = is_train ? ", which changes the order of the samples" : "";
  note_files(lines, part, added, "were passed over and are now read" + effect);
  note_files(lines, part, dropped, "were read and are now passed over" + effect);
  note_files(lines, part, relabelled, "now have another label");
}

// Format 1 left every image as it was stored, and laid transparency over white.
void compare_pixels(std::vector<std::string>& lines, const FolderPart& part,
                    const Decoding& decoding) {
  if (part.files.empty() || is_npy_file(part.files[0].path) ||
      (!decoding.upright && decoding.over_white)) {
    return;
  }
  const auto items = spread_of_files(std::ssize(part.files));
  std::vector<ImageTraits> traits(part.files.size());
  examine_files(items, [&](int64_t item) { traits[item] = probe_image(part.files[item].path); });
  std::vector<std::string> turned, transparent;
  for (const int64_t item : items) {
    if (decoding.upright && traits[item].orientation.turns()) {
      turned.push_back(part.files[item].path);
    }
    if (!decoding.over_white && traits[item].alpha) {
      transparent.push_back(part.files[item].path);
    }
  }
  note_files(lines, part, turned, "are now turned upright by their EXIF orientation");
  note_files(lines, part, transparent, "now lose their transparency, which was laid over white");
  if (items.size() < part.files.size()) {
    lines.push_back(fmt::format(
        "only {} of the {} files in {} were examined; any other with an EXIF orientation or with "
        "transparency may now be read differently",
        items.size(), part.files.size(), part.folder.native()));
  }
}

}  // namespace

uint64_t fingerprint_of_files(const FolderPart& train) {
  const auto& files = train.files;
  uint64_t names = scramble(files.size());
  for (const SampleFile& file : files) {
    // A copy to or from macOS may change how a name's accents are stored.
    const auto name = std::string_view(file.path).substr(train.folder.native().size());
    names = fingerprint_of(normalised_name(name), scramble(names + file.label));
  }
  // The hashes are summed, so that the order in which threads run does not matter.
  std::atomic<uint64_t> sizes = 0, contents = 0;
  examine_files(spread_of_files(std::ssize(files)), [&](int64_t item) {
    std::error_code ignored;
    sizes += scramble(scramble(item + 1) + std::filesystem::file_size(files[item].path, ignored));
  });
  examine_files(spread_of_files(std::ssize(files), kFilesToHash), [&](int64_t item) {
    contents += fingerprint_of(middle_of_file(files[item].path), scramble(item + 1));
  });
  return scramble(scramble(names + sizes) + contents);
}

std::optional<std::vector<std::string>> changes_in_folders(std::span<const FolderPart> parts,
                                                           const Decoding& decoding,
                                                           uint64_t fingerprint) {
  if (parts[0].files.empty()) {
    return std::nullopt;
  }
  std::vector<std::string> lines;
  for (const FolderPart& part : parts) {
    if (part.files.empty()) {
      continue;
    }
    const bool is_train = &part == parts.data();
    const std::vector<SampleFile> before = format_1_files(part.folder);
    if (is_train && format_1_fingerprint(before) != fingerprint) {
      return std::nullopt;
    }
    compare_lists(lines, part, before, is_train);
    compare_pixels(lines, part, decoding);
  }
  return lines;
}

}  // namespace vitpar::data
