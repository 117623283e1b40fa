#pragma once

// Half-open index ranges, and the integer arithmetic that shards a dimension.

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <vector>

namespace vitpar {

// The half-open range of indices [begin, end).
struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr Span shifted(int64_t by) const { return {begin + by, end + by}; }
  constexpr bool operator==(const Span&) const = default;
};

inline std::ostream& operator<<(std::ostream& out, Span span) {
  return out << '[' << span.begin << ", " << span.end << ')';
}

inline int64_t total_size(const std::vector<Span>& spans) {
  int64_t total = 0;
  for (const Span span : spans) {
    total += span.size();
  }
  return total;
}

// Returns the indices that are in both spans. The result's size is never negative.
constexpr Span intersect(Span a, Span b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// Returns part `index` of `total` items split into `parts`. The first `total % parts` parts get one
// item more.
constexpr Span split(int64_t total, int64_t parts, int64_t index) {
  const int64_t base = total / parts;
  const int64_t extra = total % parts;
  const int64_t begin = index * base + std::min(index, extra);
  return {begin, begin + base + (index < extra ? 1 : 0)};
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace vitpar
