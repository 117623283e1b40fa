// Packs once, tightly, and varies that packing for each epoch by random moves that keep it valid.

#include "packing.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

#include "vitpar/data/order.h"

namespace vitpar::chat {
namespace {

constexpr int kMixingPasses = 8;
// Readers run ahead of each other, across the end of an epoch.
constexpr size_t kKeptEpochs = 3;

}  // namespace

Packing::Packing(std::vector<int64_t> lengths, int64_t capacity, uint64_t seed, data::Split split)
    : lengths_(std::move(lengths)),
      capacity_(capacity),
      seed_(seed),
      split_(split),
      by_length_(lengths_.size()) {
  std::iota(by_length_.begin(), by_length_.end(), 0);
  std::ranges::stable_sort(by_length_, std::greater(),
                           [&](int64_t item) { return lengths_[item]; });
  std::multimap<int64_t, int64_t> by_room;
  for (const int64_t item : by_length_) {
    require(lengths_[item] >= 1 && lengths_[item] <= capacity, "Packing: an item's length is ",
            lengths_[item], ", and a sample's ", capacity);
    auto tightest = by_room.lower_bound(lengths_[item]);
    if (tightest == by_room.end()) {
      tightest = by_room.emplace(capacity, samples_++);
    }
    auto bin = by_room.extract(tightest);
    bins_.push_back(bin.mapped());
    bin.key() -= lengths_[item];
    by_room.insert(std::move(bin));
  }
}

Packing::Deal Packing::deal(int64_t epoch) const {
  const Random random(seed_, "data.packing");
  uint64_t draws = 0;
  const auto below = [&](uint64_t end) { return random.bits(epoch, draws++) % end; };
  const size_t count = bins_.size();
  const auto length = [&](size_t i) { return lengths_[by_length_[i]]; };
  std::vector<int64_t> bins = bins_, room(samples_, capacity_);
  for (size_t i = 0, first_equal = 0; i < count; ++i) {
    room[bins[i]] -= length(i);
    first_equal = length(i) == length(first_equal) ? first_equal : i;
    std::swap(bins[i], bins[first_equal + below(i - first_equal + 1)]);
  }
  for (size_t step = 0; split_ == data::Split::train && step < kMixingPasses * count; ++step) {
    // Where bins are full, only items of nearly one length can trade places, so near ones are
    // likelier.
    const size_t i = step % count;
    const size_t other = (i + 1 + below(size_t{2} << below(std::bit_width(count)))) % count;
    int64_t &own = bins[i], &theirs = bins[other];
    const int64_t growth = length(i) - length(other);
    if (growth <= room[theirs] && -growth <= room[own]) {
      room[theirs] -= growth;
      room[own] += growth;
      std::swap(own, theirs);
    }
    // An item may also move alone, unless that leaves its bin the emptier one.
    if (const auto to = static_cast<int64_t>(below(samples_)); room[own] + length(i) <= room[to]) {
      room[to] -= length(i);
      room[std::exchange(own, to)] += length(i);
    }
  }
  Deal items(samples_);
  for (size_t i = 0; i < count; ++i) {
    items[bins[i]].push_back(by_length_[i]);
  }
  return items;
}

std::vector<int64_t> Packing::items_of(int64_t sample) const {
  const int64_t bin = data::SampleOrder(samples_, seed_, split_)(sample);
  const int64_t epoch = split_ == data::Split::train ? sample / samples_ : 0;
  const std::lock_guard lock(mutex_);
  if (!recent_.contains(epoch)) {
    if (recent_.size() == kKeptEpochs) {
      recent_.erase(recent_.begin());
    }
    recent_[epoch] = deal(epoch);
  }
  return recent_[epoch][bin];
}

}  // namespace vitpar::chat
