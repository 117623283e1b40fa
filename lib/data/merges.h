#pragma once

// The merge loop of byte-pair encoding, with a priority queue.

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

namespace vitpar::data {

// The merges of a byte-pair encoding, from the first to be applied to the last.
class Merges {
 public:
  // Buffers that one thread reuses from word to word.
  struct Workspace {
    struct Symbol {
      int32_t id;
      int64_t previous, next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // a min-heap of (rank, position), packed into one word
  };

  void add(int32_t left, int32_t right, int32_t merged) {
    table_[key(left, right)] = static_cast<uint32_t>(results_.size());
    results_.push_back(merged);
  }

  // Merges the ids from `first` on, which are one word, in n log n steps.
  void apply(std::vector<int32_t>& ids, size_t first, Workspace& workspace) const {
    const auto count = static_cast<int64_t>(ids.size() - first);
    if (count < 2) {
      return;
    }
    auto& symbols = workspace.symbols;
    auto& queue = workspace.queue;
    symbols.clear();
    for (int64_t i = 0; i < count; ++i) {
      symbols.push_back({ids[first + i], i - 1, i + 1});
    }
    const auto rank_at = [&](int64_t place) {
      if (place < 0 || symbols[place].next == count) {
        return kNever;
      }
      const auto found = table_.find(key(symbols[place].id, symbols[symbols[place].next].id));
      return found == table_.end() ? kNever : found->second;
    };
    const auto offer = [&](int64_t place) {
      if (const uint64_t rank = rank_at(place); rank != kNever) {
        queue.push_back((rank << kPlaceBits) | static_cast<uint64_t>(place));
        std::ranges::push_heap(queue, std::greater());
      }
    };
    for (int64_t place = 0; place < count; ++place) {
      offer(place);
    }
    while (!queue.empty()) {
      std::ranges::pop_heap(queue, std::greater());
      const uint64_t rank = queue.back() >> kPlaceBits;
      const auto place = static_cast<int64_t>(queue.back() - (rank << kPlaceBits));
      queue.pop_back();
      if (rank_at(place) != rank) {
        continue;  // one of the pair has been merged since
      }
      auto& left = symbols[place];
      symbols[left.next].id = -1;
      left.id = results_[rank];
      left.next = symbols[left.next].next;
      if (left.next < count) {
        symbols[left.next].previous = place;
      }
      offer(left.previous);
      offer(place);
    }
    ids.resize(first);
    for (int64_t place = 0; place < count; place = symbols[place].next) {
      ids.push_back(symbols[place].id);
    }
  }

 private:
  static constexpr uint32_t kNever = UINT32_MAX;
  static constexpr int kPlaceBits = 40;

  static uint64_t key(int32_t left, int32_t right) {
    return (uint64_t{static_cast<uint32_t>(left)} << 32) | static_cast<uint32_t>(right);
  }

  ska::flat_hash_map<uint64_t, uint32_t> table_;  // a pair's rank
  std::vector<int32_t> results_;                  // by rank
};

}  // namespace vitpar::data
