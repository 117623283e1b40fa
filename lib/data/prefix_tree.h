#pragma once

// A trie, which finds the keys that a text starts with.

#include <c10/util/flat_hash_map.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace vitpar::data {

class PrefixTree {
 public:
  // `value` must not be negative. It replaces any earlier value of the key.
  void insert(std::string_view key, int32_t value) {
    uint64_t node = 0;
    for (const uint8_t byte : key) {
      const auto [edge, is_new] = edges_.emplace((node << 8) | byte, values_.size());
      if (is_new) {
        values_.push_back(-1);
      }
      node = edge->second;
    }
    values_[node] = value;
  }

  // Calls `visit(size, value)` for each non-empty key that starts `text`, shortest first.
  template <typename Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    uint64_t node = 0;
    for (size_t size = 1; size <= text.size(); ++size) {
      const auto edge = edges_.find((node << 8) | static_cast<uint8_t>(text[size - 1]));
      if (edge == edges_.end()) {
        return;
      }
      node = edge->second;
      if (values_[node] >= 0) {
        visit(size, values_[node]);
      }
    }
  }

 private:
  ska::flat_hash_map<uint64_t, uint64_t> edges_;  // from a node and a byte to the next node
  std::vector<int32_t> values_{-1};               // by node
};

}  // namespace vitpar::data
