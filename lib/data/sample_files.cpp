// Decides which of the files in class folders are samples.

#include <fmt/format.h>

#include <fstream>
#include <future>
#include <numeric>

#include "class_folders.h"
#include "image_set.h"
#include "io/files.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"

namespace vitpar::data {
namespace {

constexpr int kDeepestFolder = 16;  // links may form a loop
// Once this many files with one extension were not samples, no more such files are opened.
constexpr int64_t kMissesToTrustName = 1000;
// At most one in this many of a split's images may have an unsupported format.
constexpr int64_t kImagesPerUnread = 10;

bool is_sample_extension(const std::string& extension) {
  const auto has_it = [&](const ImageFormat* format) {
    return std::ranges::count(format->extensions, extension) > 0;
  };
  return extension == ".npy" || (!extension.empty() && std::ranges::any_of(kImageFormats, has_it));
}

bool is_camera_raw(const std::string& extension) {
  static const std::set<std::string> kRaw{".arw", ".cr2", ".cr3", ".dng", ".nef",
                                          ".orf", ".pef", ".raf", ".rw2", ".srw"};
  return kRaw.contains(extension);
}

// Whether a file in no supported format is still an image or a volume, so skipping it loses data.
bool is_unread_image(const std::filesystem::path& path, std::string_view opening) {
  static const std::set<std::string> kUnread{
      ".avif", ".dcm", ".exr", ".fits", ".gif", ".h5",  ".hdr", ".heic", ".heif",
      ".ico",  ".j2k", ".jp2", ".jxl",  ".mha", ".mhd", ".nii", ".npz",  ".nrrd",
      ".pam",  ".pbm", ".pcx", ".pfm",  ".psd", ".qoi", ".svg", ".tga"};
  const bool gzipped = io::lower_case(path.extension()) == ".gz";
  const std::string extension = io::lower_case((gzipped ? path.stem() : path).extension());
  const std::string_view box = opening.substr(std::min<size_t>(4, opening.size()));
  return kUnread.contains(extension) || is_camera_raw(extension) ||
         is_sample_extension(extension) || opening.starts_with("GIF8") ||
         opening.starts_with("\xFF\x4F\xFF\x51") || box.starts_with("jP  ") ||
         box.starts_with("JXL ") || box.starts_with("ftypavi") || box.starts_with("ftyphei") ||
         box.starts_with("ftypmif1");
}

// Most raw files are TIFFs of which only a preview could be read.
bool has_readable_header(const std::string& path) {
  try {
    probe_image(path);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

bool is_npy_file(const std::string& path) { return io::lower_case(path).ends_with(".npy"); }

bool has_sample_extension(const std::filesystem::path& path) {
  return is_sample_extension(io::lower_case(path.extension()));
}

bool is_system_entry(const std::filesystem::path& path) {
  static const std::set<std::string> kNames{"#recycle",
                                            "#snapshot",
                                            "$recycle.bin",
                                            "@eadir",
                                            "@recently-snapshot",
                                            "@recycle",
                                            "@sharebin",
                                            "@tmp",
                                            "@transcode",
                                            "__pycache__",
                                            "lost+found",
                                            "~snapshot",
                                            "system volume information"};
  return kNames.contains(io::lower_case(path.filename()));
}

void SampleFinder::Tally::add(const std::filesystem::path& path) {
  if (count++ == 0) {
    first = path;
  }
}

SampleFinder::Kind SampleFinder::classify(const std::filesystem::path& path) {
  // The name decides first, because a million calls of open would take minutes on a cluster.
  const std::string extension = io::lower_case(path.extension());
  if (is_sample_extension(extension)) {
    return Kind::sample;
  }
  std::string opening;
  if (extension.empty() || useful_.contains(extension) || misses_[extension] < kMissesToTrustName) {
    std::error_code ignored;
    const auto status = std::filesystem::status(path, ignored);
    require(exists(status), path.native(), " is a link to nothing, or cannot be reached");
    if (is_directory(status)) {
      useful_.insert(extension);
      return Kind::folder;
    }
    if (is_regular_file(status)) {
      opening.resize(kOpeningBytes);
      opening.resize(std::ifstream(path).read(opening.data(), kOpeningBytes).gcount());
    }
    if (format_of(opening) != nullptr && (!is_camera_raw(extension) || has_readable_header(path))) {
      useful_.insert(extension);
      return Kind::sample;
    }
  }
  ++misses_[extension];
  if (is_unread_image(path, opening)) {
    unread_images_.add(path);
    unread_in_part_.add(path);
  } else {
    other_files_.add(path);
  }
  return Kind::passed_over;
}

std::vector<std::filesystem::path> SampleFinder::list(const std::filesystem::path& folder) {
  auto entries = io::list_folder(folder);
  std::erase_if(entries, [&](const auto& entry) {
    const bool is_system = is_system_entry(entry);
    if (is_system) {
      system_folders_.add(entry);
    }
    return is_system;
  });
  return entries;
}

void SampleFinder::add_files(std::vector<SampleFile>& files, const std::filesystem::path& folder,
                             int64_t label, int depth) {
  require(depth < kDeepestFolder, folder.native(), " is too deep; is there a loop of links?");
  for (const auto& entry : list(folder)) {
    const Kind kind = classify(entry);
    if (kind == Kind::sample) {
      if (first_sample_.empty()) {
        first_sample_ = entry;
      }
      require(is_npy_file(entry) == is_npy_file(first_sample_),
              "a set holds either .npy files or images, but this one has ", first_sample_, " and ",
              entry.native());
      files.push_back({entry, label});
    } else if (kind == Kind::folder) {
      add_files(files, entry, label, depth + 1);
    }
  }
}

void SampleFinder::finish(const FolderPart& part) {
  const Tally unread = std::exchange(unread_in_part_, {});
  const int64_t all = unread.count + std::ssize(part.files);
  require(unread.count * kImagesPerUnread <= all, unread.count, " of the ", all, " images in ",
          part.folder.native(), " have a format that is not read, such as ", unread.first,
          "; move them away, or convert them to ", format_names(), " or .npy");
}

std::string SampleFinder::what_is_read() const {
  return fmt::format(" has no file in a format that is read: {} or .npy{}", format_names(),
                     unread_in_part_.count > 0 ? ". Passed over: " + unread_in_part_.first : "");
}

std::vector<std::string> SampleFinder::notes() const {
  std::vector<std::string> lines;
  const auto note = [&](const Tally& tally, std::string_view one, std::string_view many) {
    if (tally.count > 0) {
      lines.push_back(fmt::format("passed over {} {} {}", tally.count,
                                  tally.count == 1 ? one : many, tally.first));
    }
  };
  note(unread_images_,
       "image in a format that is not read:", "images in formats that are not read, such as");
  note(other_files_, "file that is no image:", "files that are no images, such as");
  note(system_folders_, "system folder:", "system folders, such as");
  return lines;
}

std::vector<int64_t> spread_of_files(int64_t count, int64_t most) {
  std::vector<int64_t> items(std::min(count, most));
  std::iota(items.begin(), items.end(), 0);
  if (count > most) {
    std::ranges::transform(items, items.begin(), SampleOrder(count, 0, Split::train));
    std::ranges::sort(items);
  }
  return items;
}

void examine_files(std::span<const int64_t> items, const std::function<void(int64_t)>& visit) {
  constexpr size_t kMostThreads = 8, kFilesPerThread = 4096;
  const size_t threads = std::clamp<size_t>(items.size() / kFilesPerThread, 1, kMostThreads);
  const auto work = [&](size_t thread) {
    const size_t end = (thread + 1) * items.size() / threads;
    for (size_t i = thread * items.size() / threads; i < end; ++i) {
      try {
        visit(items[i]);
      } catch (const InputError&) {
        continue;
      }
    }
  };
  std::vector<std::future<void>> others;
  for (size_t thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async, work, thread));
  }
  work(0);
  for (auto& other : others) {
    other.get();
  }
}

}  // namespace vitpar::data
