// Writes files atomically, through a temporary file, fsync and rename. Also holds file locks.

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "files.h"
#include "vitpar/core/error.h"

namespace vitpar::io {
namespace {

[[noreturn]] void throw_write_error(const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(fmt::format("cannot write {}: {}", path.string(), cause));
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_(fmt::format("{}.{}.partial", path_.string(), std::random_device()())),
      descriptor_(::open(partial_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  check(descriptor_ >= 0);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
  ::unlink(partial_.c_str());
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) {
    throw_write_error(path_);
  }
}

void OutputFile::write(std::string_view bytes) {
  // The disk starts on each full stretch at once, which leaves little for `commit` to wait for.
  // What it has written by a few stretches later leaves the page cache, so that a checkpoint of any
  // size reuses the same pages, and pushes out no data.
  constexpr int64_t kStretch = int64_t{16} << 20;
  constexpr int64_t kKept = 8 * kStretch;
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kStretch - size_ % kStretch);
    write_at(size_, part);
    bytes.remove_prefix(part.size());
    if (size_ % kStretch == 0) {
      ::sync_file_range(descriptor_, size_ - kStretch, kStretch, SYNC_FILE_RANGE_WRITE);
      if (size_ >= kKept + kStretch) {
        ::posix_fadvise(descriptor_, size_ - kKept - kStretch, kStretch, POSIX_FADV_DONTNEED);
      }
    }
  }
}

void OutputFile::write_at(int64_t offset, std::string_view bytes) {
  size_ = std::max(size_, offset + std::ssize(bytes));
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    check(written > 0);
    bytes.remove_prefix(written);
    offset += written;
  }
}

void OutputFile::read_at(int64_t offset, std::span<char> bytes) const {
  check(::pread(descriptor_, bytes.data(), bytes.size(), offset) == std::ssize(bytes));
}

void OutputFile::commit(bool may_replace) {
  check(::fsync(descriptor_) == 0);
  check(::close(std::exchange(descriptor_, -1)) == 0);
  if (!may_replace) {
    if (::link(partial_.c_str(), path_.c_str()) == 0) {
      return;
    }
    // Some file systems have no links.
    if (errno == EEXIST || ::access(path_.c_str(), F_OK) == 0) {
      errno = EEXIST;
      check(false);
    }
  }
  check(::rename(partial_.c_str(), path_.c_str()) == 0);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Some network file systems cannot sync a folder, and have no need to.
  const bool synced = descriptor >= 0 && (::fsync(descriptor) == 0 || errno == EINVAL);
  const int cause = errno;
  if (descriptor >= 0) {
    ::close(descriptor);
  }
  errno = cause;
  if (!synced) {
    throw_write_error(folder);
  }
}

FileLock::FileLock(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) {
    throw_write_error(path);
  }
}

FileLock::~FileLock() { ::close(descriptor_); }

FileLock::State FileLock::try_lock() const {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {
    return State::held;
  }
  return errno == EWOULDBLOCK ? State::busy : State::unsupported;
}

}  // namespace vitpar::io
