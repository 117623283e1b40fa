// Opens log files for appending, and flushes each record as it is written.

#include "log_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "vitpar/core/error.h"

namespace vitpar::train {

LogFile::LogFile(std::string flag, std::filesystem::path path,
                 const std::function<void()>& make_room)
    : flag_(std::move(flag)), path_(std::move(path)) {
  try {
    if (is_regular_file(path_) && file_size(path_) > 0) {
      make_room();
    }
    if (path_.has_parent_path()) {
      create_directories(path_.parent_path());
    }
    // A named pipe with no reader then fails, where fopen would hang.
    const int descriptor =
        ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    if (descriptor < 0) {
      throw std::system_error(errno, std::generic_category());
    }
    ::fcntl(descriptor, F_SETFL, O_APPEND);  // writes may wait for a slow reader
    file_.reset(::fdopen(descriptor, "a"));
  } catch (const std::system_error& error) {
    throw InputError(
        fmt::format("cannot write {} {}: {}", flag_, path_.string(), error.code().message()));
  }
}

void LogFile::write(std::string_view record) {
  if (std::fwrite(record.data(), 1, record.size(), file_.get()) != record.size() ||
      std::fflush(file_.get()) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw Error(fmt::format("cannot write {} {}: {}", flag_, path_.string(), cause));
  }
}

std::filesystem::path move_to_numbered_name(const std::filesystem::path& path) {
  const auto file = std::filesystem::is_symlink(path) ? std::filesystem::canonical(path) : path;
  for (int number = 1;; ++number) {
    auto target = file;
    target.replace_filename(
        fmt::format("{}.{}{}", file.stem().string(), number, file.extension().string()));
    if (!std::filesystem::exists(std::filesystem::symlink_status(target))) {
      std::filesystem::rename(file, target);
      return target;
    }
  }
}

}  // namespace vitpar::train
