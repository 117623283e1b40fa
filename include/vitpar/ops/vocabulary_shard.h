#pragma once

#include <ATen/ops/_assert_async.h>

#include <utility>

#include "vitpar/core/error.h"
#include "vitpar/dist/group.h"

namespace vitpar::ops {

// One rank's part of a vocabulary, or of any other set of classes that ranks cut.
struct VocabularyShard {
  int64_t size = 0;  // of the whole
  Span held{0, size};

  // This rank's part of an even cut.
  static VocabularyShard of(int64_t size, const dist::Group& group) {
    return {size, split(size, group.size(), group.rank())};
  }

  // Throws on the CPU, and stops the device on a GPU, without waiting for it.
  void check(const at::Tensor& ids) const {
    at::_assert_async(ids.ge(0).logical_and_(ids.lt(size)).all(),
                      concat("an id is outside the vocabulary of ", size));
  }

  // Whether each id is somebody else's, and its row here, or 0 if it is.
  std::pair<at::Tensor, at::Tensor> locate(const at::Tensor& ids) const {
    const auto foreign = ids.lt(held.begin).logical_or_(ids.ge(held.end));
    return {foreign, ids.sub(held.begin).masked_fill_(foreign, 0)};
  }
};

}  // namespace vitpar::ops
