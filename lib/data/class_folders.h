#pragma once

// What the parts of a set in class folders share.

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

// Finds the samples among a set's files, and keeps count of the rest.
class SampleFinder {
 public:
  enum class Kind : uint8_t { sample, folder, passed_over };

  // Throws if a file with another name than an image's is a link to nothing.
  Kind classify(const std::filesystem::path& path);
  // The folder's entries, without those that file servers and operating systems put there.
  std::vector<std::filesystem::path> list(const std::filesystem::path& folder);
  // Appends the samples at any depth of `folder`.
  void add_files(std::vector<SampleFile>& files, const std::filesystem::path& folder, int64_t label,
                 int depth = 0);
  // Call it after each part. Throws if too many of the part's images were passed over.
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
  std::map<std::string, int64_t> misses_;  // by extension, the files that were no samples
  std::set<std::string> useful_;           // the extensions that a sample or a folder had
  std::string first_sample_;
};

// Every rank opens the set for itself, so start-up asks the file system about no more files than
// this in one pass.
inline constexpr int64_t kMostFilesExamined = 100'000;

// The numbers of all of `count` files, or of a fixed spread of `most`, in ascending order.
std::vector<int64_t> spread_of_files(int64_t count, int64_t most = kMostFilesExamined);

// Calls `visit` with each of the numbers. Many are shared among a few threads, which mostly wait.
// An InputError is dropped: it comes again when the sample is read.
void examine_files(std::span<const int64_t> items, const std::function<void(int64_t)>& visit);

// These fill in the format, the extent, the channels and the scale, and add notes on them.
void infer_from_images(const FolderPart& part, const ImageOptions& options, ImageSet::Info& info);
void infer_from_arrays(std::span<const FolderPart> parts, const ImageOptions& options,
                       ImageSet::Info& info);

// A .npy file of one sample, as an array of one.
ArrayAxes axes_of_sample(const std::string& path, const ImageOptions& options);

uint64_t fingerprint_of_files(const FolderPart& train);

// As `ImageData::changes_since_format_1`. The first part is the train part.
std::optional<std::vector<std::string>> changes_in_folders(std::span<const FolderPart> parts,
                                                           const Decoding& decoding,
                                                           uint64_t fingerprint);

}  // namespace vitpar::data
