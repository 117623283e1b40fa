#pragma once

// Finding and examining the sample files of a dataset in class folders.

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "image_arrays.h"
#include "image_formats.h"
#include "image_set.h"

namespace vitpar::data {

struct SampleFile {
  std::string path;
  int64_t label = 0;
};

// A split's folder, and its samples in the order of their paths.
struct FolderPart {
  std::filesystem::path folder;
  std::vector<SampleFile> files;
};

bool is_npy_file(const std::string& path);

// Finds the samples among a dataset's files, and counts the files that it skips.
class SampleFinder {
 public:
  enum class Kind : uint8_t { sample, folder, passed_over };

  // Throws if a file without an image's extension is a broken link.
  Kind classify(const std::filesystem::path& path);
  // The folder's entries, without those that file servers and operating systems put there.
  std::vector<std::filesystem::path> list(const std::filesystem::path& folder);
  // Appends the samples at any depth of `folder`.
  void add_files(std::vector<SampleFile>& files, const std::filesystem::path& folder, int64_t label,
                 int depth = 0);
  // Call this after each split. Throws if too many of the split's images were skipped.
  void finish(const FolderPart& part);
  // The end of a message that says that a folder has no samples.
  std::string what_is_read() const;
  std::vector<std::string> notes() const;

 private:
  struct Tally {
    int64_t count = 0;
    std::string first;

    void add(const std::filesystem::path& path);
  };

  Tally unread_images_, other_files_, system_folders_, unread_in_part_;
  std::map<std::string, int64_t> misses_;  // by extension, how many files were not samples
  std::set<std::string> useful_;           // the extensions that a sample or a folder had
  std::string first_sample_;
};

// Every rank opens the dataset for itself, so each pass at start-up examines at most this many
// files.
inline constexpr int64_t kMostFilesExamined = 100'000;

// The indices of all `count` files, or of a fixed subset of `most` of them, in ascending order.
std::vector<int64_t> spread_of_files(int64_t count, int64_t most = kMostFilesExamined);

// Calls `visit` with each index, on a few threads if there are many, since it mostly waits for I/O.
// An InputError is ignored here: it is thrown again when the sample is read.
void examine_files(std::span<const int64_t> items, const std::function<void(int64_t)>& visit);

// These two fill in the format, extent, channels and scale of `info`, and add notes on them.
void infer_from_images(const FolderPart& part, const ImageOptions& options, ImageSet::Info& info);
void infer_from_arrays(std::span<const FolderPart> parts, const ImageOptions& options,
                       ImageSet::Info& info);

// Opens the .npy file of one sample as a batch of size 1.
ArrayAxes axes_of_sample(const std::string& path, const ImageOptions& options);

uint64_t fingerprint_of_files(const FolderPart& train);

// Implements `ImageData::changes_since_format_1`. parts[0] is the train split.
std::optional<std::vector<std::string>> changes_in_folders(std::span<const FolderPart> parts,
                                                           const Decoding& decoding,
                                                           uint64_t fingerprint);

}  // namespace vitpar::data
