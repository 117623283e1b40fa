#pragma once

// The train, valid and test splits, and the weights that divide a dataset among them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "vitpar/core/span.h"

namespace vitpar::data {

enum class Split : uint8_t { train, valid, test };

inline constexpr std::array kSplits{Split::train, Split::valid, Split::test};

// The index of `split` in kSplits.
constexpr size_t index_of(Split split) { return static_cast<size_t>(split); }

constexpr std::string_view name_of(Split split) {
  return std::array<std::string_view, 3>{"train", "valid", "test"}[index_of(split)];
}

// Megatron-LM's `--split`: up to three weights, such as "969,30,1". Missing ones are zero.
class SplitWeights {
 public:
  explicit SplitWeights(std::string_view text);

  // Whether the weight of `split` is above zero.
  bool has(Split split) const { return bounds_[index_of(split) + 1] > bounds_[index_of(split)]; }

  // The range of `count` items in `split`. Boundaries round half to even, as in Megatron-LM.
  Span range(Split split, int64_t count) const;

 private:
  std::array<double, 4> bounds_{};  // cumulative fractions, from 0
};

}  // namespace vitpar::data
