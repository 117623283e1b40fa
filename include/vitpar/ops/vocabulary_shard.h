#pragma once

// Describes which token ids or classes a rank holds.

#include <ATen/ops/_assert_async.h>

#include <utility>

#include "vitpar/core/error.h"
#include "vitpar/dist/group.h"

namespace vitpar::ops {

// One rank's shard of a vocabulary, or of any other set of classes.
struct VocabularyShard {
  int64_t size = 0;  // of the whole vocabulary
  Span held{0, size};

  // Returns this rank's shard of an even split over `group`.
  static VocabularyShard of(int64_t size, const dist::Group& group) {
    return {size, split(size, group.size(), group.rank())};
  }

  // Asserts that all ids are in the vocabulary. A failure throws on the CPU. On a GPU it is a
  // device-side assert, so the host does not wait.
  void check(const at::Tensor& ids) const {
    at::_assert_async(ids.ge(0).logical_and_(ids.lt(size)).all(),
                      concat("an id is outside the vocabulary of ", size));
  }

  // Returns whether each id belongs to another shard, and its row in this shard (0 if it does).
  std::pair<at::Tensor, at::Tensor> locate(const at::Tensor& ids) const {
    const auto foreign = ids.lt(held.begin).logical_or_(ids.ge(held.end));
    return {foreign, ids.sub(held.begin).masked_fill_(foreign, 0)};
  }
};

}  // namespace vitpar::ops
