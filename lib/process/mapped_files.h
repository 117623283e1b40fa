#pragma once

// Guards a run against memory-mapped data files that change while it reads them.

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
  // Returns the process's mappings, as /proc/self/maps lists them.
  static std::string list();

  // Watches the data files that have been mapped since `list` returned `before`. The mappings must
  // outlive this object.
  explicit MappedFiles(const std::string& before);
  ~MappedFiles();
  MappedFiles(const MappedFiles&) = delete;
  MappedFiles& operator=(const MappedFiles&) = delete;

  // Describes the change, in the first call that notices one and in all later calls. Any thread may
  // call it.
  std::optional<std::string> find_change();

  // Installs a SIGBUS handler for the rest of the process. Reading past the end of a watched file
  // that was truncated then gives zeros, and `find_change` reports it. With any other mapping, the
  // process ends with a message.
  static void survive_bus_errors();

 private:
  struct Mapping {
    uintptr_t begin = 0, end = 0;
    std::string path;
    struct stat status{};
  };

  static bool has_changed(Mapping& mapping);

  std::vector<Mapping> mappings_;
  std::atomic<const Mapping*> lost_ = nullptr;  // the mapping that had a bus error
  std::mutex mutex_;                            // guards the members below and the statuses
  size_t next_ = 0;
  std::optional<std::string> change_;
};

}  // namespace vitpar::train
