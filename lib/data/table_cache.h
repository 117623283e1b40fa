#pragma once

// A disk cache for the tables that hold a token dataset's sample order.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace vitpar::data {

// An array of 32-bit words, in memory or in a mapped file.
struct Table {
  std::shared_ptr<const void> owner;
  std::span<const uint32_t> words;
  std::string path;  // of the file, if there is one
};

// Where tables are kept between runs.
struct TableCache {
  std::string folder;     // as the user chose it, or empty
  std::string data_path;  // without `folder`, tables go beside this file if that is writable

  // Returns the table of `size` words that `build` fills, which must depend only on `key`. If
  // several processes ask at once, one builds the table and the others wait for its file.
  Table get(const std::string& key, int64_t size,
            const std::function<void(std::span<uint32_t>)>& build) const;
};

}  // namespace vitpar::data
