#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace vitpar::data {

// Numbers in memory or in a mapped file.
struct Table {
  std::shared_ptr<const void> owner;
  std::span<const uint32_t> words;
  std::string path;  // of the file, if there is one
};

// Where tables are kept between runs.
struct TableCache {
  std::string folder;     // as the user chose it, or empty
  std::string data_path;  // beside which they are kept otherwise, if that can be written

  // The table of `size` words that `build` fills, and that depends on nothing but `key`. Of the
  // processes that ask at the same time, one builds and the others wait for its file.
  Table get(const std::string& key, int64_t size,
            const std::function<void(std::span<uint32_t>)>& build) const;
};

}  // namespace vitpar::data
