#include "idx_array.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <memory>
#include <system_error>

#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// zlib passes a file that is not gzipped through unchanged.
class GzipReader {
 public:
  explicit GzipReader(const std::string& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    const std::error_code error(errno, std::generic_category());
    require(file_ != nullptr, "cannot read ", path, ": ", error.message());
  }

  // The next `count` bytes, or fewer at the end. The result grows only as data arrives, so a false
  // count cannot exhaust memory.
  std::vector<uint8_t> read(int64_t count) {
    constexpr int64_t kChunkBytes = 1 << 20;
    std::vector<uint8_t> bytes;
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

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

IdxArray read_idx_array(const std::string& path) {
  constexpr int kUnsignedByte = 8;
  GzipReader reader(path);
  const std::vector<uint8_t> magic = reader.read(4);  // 0, 0, type, axes
  require(magic.size() == 4 && magic[0] == 0 && magic[1] == 0, path,
          " is not an IDX file: it does not start with two zero bytes, a type and a rank");
  require(magic[2] == kUnsignedByte, path, " has the IDX type code ", int{magic[2]},
          "; only unsigned bytes, code ", kUnsignedByte, ", are read");

  IdxArray array;
  int64_t total = 1;
  for (int axis = 0; axis < magic[3]; ++axis) {
    const std::vector<uint8_t> big_endian = reader.read(4);
    require(big_endian.size() == 4, path, " ends within its header");
    int64_t size = 0;
    for (const uint8_t byte : big_endian) {
      size = (size << 8) | byte;
    }
    require(size > 0 && size <= std::numeric_limits<int64_t>::max() / total, path,
            " is empty or damaged: its axis ", axis, " has size ", size);
    total *= size;
    array.shape.push_back(size);
  }

  array.values = reader.read(total);
  require(std::ssize(array.values) == total, path, " is cut short: its header promises ", total,
          " values, and it has ", array.values.size());
  // Reading to the end also makes zlib verify the checksum.
  require(reader.read(1).empty(), path, " has more than the ", total,
          " values that its header promises");
  return array;
}

}  // namespace vitpar::data
