// Reads files whole, through a memory map, or as a stream through zlib.

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "files.h"
#include "vitpar/core/error.h"

namespace vitpar::io {
namespace {

// Checked before a file is opened, because opening a pipe waits for its writer.
size_t size_of_regular_file(const std::string& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  require(!error, "cannot read ", path, ": ", error.message());
  require(std::filesystem::is_regular_file(status), path, " is ",
          std::filesystem::is_directory(status) ? "a folder" : "a pipe or a device",
          ", where a file is needed");
  const size_t size = std::filesystem::file_size(path, error);
  require(!error, "cannot read ", path, ": ", error.message());
  return size;
}

}  // namespace

std::string read_file(const std::string& path) {
  std::string bytes(size_of_regular_file(path), '\0');
  errno = ENODATA;  // the error to report if the file has shrunk
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    const std::error_code error(errno, std::generic_category());
    throw InputError(fmt::format("cannot read {}: {}", path, error.message()));
  }
  return bytes;
}

MappedFile::MappedFile(const std::string& path) : size_(size_of_regular_file(path)) {
  if (size_ == 0) {
    return;
  }
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  address_ =
      descriptor < 0 ? MAP_FAILED : ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const std::error_code error(errno, std::generic_category());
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

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder, error);
  require(!error, "cannot read the folder ", folder.string(), ": ", error.message());
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : entries) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") {
      paths.push_back(entry.path());
    }
  }
  std::ranges::sort(paths, {}, &std::filesystem::path::native);
  return paths;
}

bool names_data(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) || std::filesystem::exists(path + ".idx", ignored);
}

uint32_t checksum(std::string_view bytes, uint32_t before) {
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

// zlib passes a file that is not gzipped through unchanged.
GzipReader::GzipReader(const std::string& path) : file_(gzopen(path.c_str(), "rbe"), gzclose) {
  const std::error_code error(errno, std::generic_category());
  require(file_ != nullptr, "cannot read ", path, ": ", error.message());
  gzbuffer(file_.get(), 1 << 17);
}

std::string GzipReader::read(int64_t count) {
  constexpr int64_t kChunkBytes = 1 << 20;
  std::string bytes;
  while (std::ssize(bytes) < count && gzeof(file_.get()) == 0) {
    const int64_t done = std::ssize(bytes);
    const int64_t wanted = std::min(count - done, kChunkBytes);
    bytes.resize(done + wanted);
    const int got = gzread(file_.get(), &bytes[done], static_cast<unsigned>(wanted));
    int status = Z_OK;
    const char* path_and_cause = gzerror(file_.get(), &status);
    require(got >= 0 && status == Z_OK, "cannot read ", path_and_cause);
    bytes.resize(done + got);
  }
  return bytes;
}

int64_t GzipReader::bytes_consumed() const { return std::max<int64_t>(gzoffset(file_.get()), 0); }

bool TextReader::read(std::string& text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string chunk = file_.read(1 << 18);
  std::string_view rest = chunk;
  if (!std::exchange(started_, true)) {
    rest.remove_prefix(rest.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
    require(!rest.starts_with("\xFF\xFE") && !rest.starts_with("\xFE\xFF"), path_,
            " is UTF-16 or UTF-32 text; save it as UTF-8");
    const size_t zero = rest.substr(0, 4096).find('\0');
    require(zero == std::string_view::npos, path_, " has a zero byte at offset ", zero,
            ", so it is binary, UTF-16 or compressed with another program than gzip");
  }
  while (!rest.empty()) {
    rest.remove_prefix(after_return_ && rest[0] == '\n' ? 1 : 0);
    const size_t end = std::min(rest.find('\r'), rest.size());
    after_return_ = end < rest.size();
    text.append(rest.substr(0, end)).append(after_return_ ? 1 : 0, '\n');
    rest.remove_prefix(end + (after_return_ ? 1 : 0));
  }
  return !chunk.empty();
}

std::string TextReader::read_all() {
  std::string text;
  while (read(text)) {
  }
  return text;
}

}  // namespace vitpar::io
