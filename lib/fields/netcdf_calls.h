#pragma once

// What reading and writing NetCDF files share: ids that close themselves, types and boxes.

#include <netcdf.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "library_lock.h"
#include "stored.h"

namespace vitpar::fields::stored {

struct NetcdfType {
  nc_type id;
  at::ScalarType type;
  std::optional<double> default_fill;  // The conventions give bytes none.
};

inline constexpr std::array<NetcdfType, 10> kNetcdfTypes{{
    {NC_BYTE, at::kChar, {}},
    {NC_UBYTE, at::kByte, {}},
    {NC_SHORT, at::kShort, NC_FILL_SHORT},
    {NC_USHORT, at::kUInt16, NC_FILL_USHORT},
    {NC_INT, at::kInt, NC_FILL_INT},
    {NC_UINT, at::kUInt32, NC_FILL_UINT},
    {NC_INT64, at::kLong, static_cast<double>(NC_FILL_INT64)},
    {NC_UINT64, at::kUInt64, static_cast<double>(NC_FILL_UINT64)},
    {NC_FLOAT, at::kFloat, NC_FILL_FLOAT},
    {NC_DOUBLE, at::kDouble, NC_FILL_DOUBLE},
}};

// The arguments by which libnetcdf takes a box. A scalar's have an element too.
struct NetcdfBox {
  explicit NetcdfBox(const Box& box) : start(box.size() + 1), count(box.size() + 1, 1) {
    std::ranges::transform(box, start.begin(), &Span::begin);
    std::ranges::transform(box, count.begin(), &Span::size);
  }
  std::vector<size_t> start;
  std::vector<size_t> count;
};

// An open file's id. The functions return libnetcdf's status. They pass it absolute paths, which it
// cannot take for URLs.
class NetcdfId {
 public:
  NetcdfId() = default;
  ~NetcdfId() { close(); }
  NetcdfId(const NetcdfId&) = delete;
  NetcdfId& operator=(const NetcdfId&) = delete;

  // All readers of a file share one id. With two, libhdf5 1.14 crashes on a variable of strings
  // once one of them has been closed.
  int open(const std::string& path) {
    const LibraryLock lock;
    static std::map<std::array<uint64_t, 2>, std::weak_ptr<int>> readers;
    std::erase_if(readers, [](const auto& entry) { return entry.second.expired(); });
    struct stat file{};
    if (::stat(path.c_str(), &file) != 0) {
      return errno;
    }
    std::weak_ptr<int>& shared = readers[{file.st_dev, file.st_ino}];
    id_ = shared.lock();
    const int status = id_ ? NC_NOERR : start(nc_open, path, NC_NOWRITE);
    shared = id_;
    return status;
  }
  int create(const std::string& path) { return start(nc_create, path, NC_NETCDF4 | NC_CLOBBER); }
  int close() {
    const LibraryLock lock;
    const std::shared_ptr<int> id = std::exchange(id_, nullptr);
    return id.use_count() == 1 ? nc_close(*id) : NC_NOERR;
  }
  int get() const { return *id_; }

 private:
  int start(int (*function)(const char*, int, int*), const std::string& path, int mode) {
    const LibraryLock lock;
    std::error_code error;
    const std::filesystem::path local = std::filesystem::canonical(path, error);
    int id = -1;
    const int status = error ? error.value() : function(local.c_str(), mode, &id);
    if (status == NC_NOERR) {
      id_ = std::make_shared<int>(id);
    }
    return status;
  }

  std::shared_ptr<int> id_;
};

std::unique_ptr<Sink> create_netcdf(const std::string& path, io::OutputFile& file,
                                    const Listing& listing);

}  // namespace vitpar::fields::stored
