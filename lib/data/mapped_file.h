#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace vitpar::data {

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

}  // namespace vitpar::data
