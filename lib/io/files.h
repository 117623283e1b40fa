#pragma once

// Reading and writing files, with errors that name the file and the cause.

#include <nlohmann/json_fwd.hpp>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct gzFile_s;

namespace vitpar::io {

// A regular file, mapped read-only, so that the ranks of a machine share one copy in memory.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

// A regular file's bytes. It is not mapped, since unmapping interrupts the process's other threads.
std::string read_file(const std::string& path);

// Parses JSON, and also what Python writes beyond JSON: NaN, Infinity, and a lone surrogate, which
// becomes the character `half_pair`.
nlohmann::json parse_json(const std::string& path, std::string_view text,
                          char16_t half_pair = 0xFFFD);

// The offset of the quote that ends the JSON string which starts at `quote`, or the text's size.
inline size_t end_of_string(std::string_view text, size_t quote) {
  size_t at = quote + 1;
  while (at < text.size() && text[at] != '"') {
    at += text[at] == '\\' ? 2 : 1;
  }
  return std::min(at, text.size());
}

// The code of the \u escape that starts the text, or 0.
int escaped_code(std::string_view text);

// What is in a folder, sorted, without hidden names such as .DS_Store and macOS's "._" twins.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

// Whether there is a file, a folder or a pair of token files of this name.
bool names_data(const std::string& path);

std::string lower_case(std::string text);

// The CRC-32 of the bytes. To continue a checksum, pass the CRC-32 so far as `before`.
uint32_t checksum(std::string_view bytes, uint32_t before = 0);

// The bytes of a file or a pipe, gzipped or not.
class GzipReader {
 public:
  explicit GzipReader(const std::string& path);

  // The next `count` bytes, or fewer at the end. The result grows only as data arrives, so a false
  // count cannot exhaust memory.
  std::string read(int64_t count);
  int64_t bytes_consumed() const;  // before decompression

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

// Reads a text, gzipped or not, dropping a byte-order mark and turning every line end into "\n". A
// file that is plainly not text is refused, since training would accept any bytes silently.
class TextReader {
 public:
  explicit TextReader(const std::string& path) : path_(path), file_(path) {}

  // Appends the next chunk to `text`. At the end of the file, appends nothing and returns false.
  bool read(std::string& text);
  std::string read_all();
  int64_t bytes_consumed() const { return file_.bytes_consumed(); }

 private:
  std::string path_;
  GzipReader file_;
  bool started_ = false;
  bool after_return_ = false;
};

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// A file that appears under its name only on `commit`, complete and synced. Failures throw Error.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  void write_at(int64_t offset, std::string_view bytes);
  void read_at(int64_t offset, std::span<char> bytes) const;
  // The file's name until `commit`, for a library that writes to a path.
  const std::string& partial_path() const { return partial_; }
  // Without `may_replace`, it throws if the name has been taken.
  void commit(bool may_replace = true);

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::string partial_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

// Makes the folder's entries last through a crash of the machine.
void sync_folder(const std::filesystem::path& folder);

// A lock on a file, which the kernel releases when the process ends, however that happens.
class FileLock {
 public:
  // Makes the file if need be, or throws Error.
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  enum class State : uint8_t { held, busy, unsupported };
  State try_lock() const;

 private:
  int descriptor_;
};

}  // namespace vitpar::io
