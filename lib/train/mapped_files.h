#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace vitpar::train {

// Notices when a data file changes under its mapping. A file that is replaced by a rename, or
// deleted, has not changed: the mapping keeps its bytes.
class MappedFiles {
 public:
  // The process's mappings, as the kernel lists them.
  static std::string list();

  // Those of data that have been made since `list` gave `before`. They must outlive this.
  explicit MappedFiles(const std::string& before);
  ~MappedFiles();
  MappedFiles(const MappedFiles&) = delete;
  MappedFiles& operator=(const MappedFiles&) = delete;

  // What has changed, from the first call that notices it on. Any thread may ask.
  std::optional<std::string> find_change();

  // For the rest of the process, reading past the end of a file that was cut short gives zeros,
  // and `find_change` says so. With any other mapping, the process ends with a message.
  static void survive_bus_errors();

 private:
  struct Mapping {
    uintptr_t begin = 0, end = 0;
    std::string path;
    struct stat status{};
  };

  static bool has_changed(Mapping& mapping);

  std::vector<Mapping> mappings_;
  std::atomic<const Mapping*> lost_ = nullptr;  // by a bus error
  std::mutex mutex_;                            // of the rest, and of the statuses
  size_t next_ = 0;
  std::optional<std::string> change_;
};

}  // namespace vitpar::train
