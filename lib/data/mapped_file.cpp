#include "mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "vitpar/core/error.h"

namespace vitpar::data {

MappedFile::MappedFile(const std::string& path) {
  // Checked first, because opening a pipe waits for its writer.
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  require(!error, "cannot read ", path, ": ", error.message());
  require(std::filesystem::is_regular_file(status), path, " is ",
          std::filesystem::is_directory(status) ? "a folder" : "a pipe or a device",
          ", where a file is needed");
  size_ = std::filesystem::file_size(path, error);
  require(!error, "cannot read ", path, ": ", error.message());
  if (size_ == 0) {
    return;
  }

  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  address_ =
      descriptor < 0 ? MAP_FAILED : ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  error.assign(errno, std::generic_category());
  if (descriptor >= 0) {
    ::close(descriptor);
  }
  require(address_ != MAP_FAILED, "cannot read ", path, ": ", error.message());
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) {
    ::munmap(address_, size_);
  }
}

}  // namespace vitpar::data
