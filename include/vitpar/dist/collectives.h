#pragma once

// Collectives on activations: a differentiable sum, and the entry and exit of tensor parallelism.

#include <cstdint>
#include <functional>
#include <utility>

#include "vitpar/dist/group.h"

namespace vitpar::dist {

// How a group's ranks use a value that they all hold, which decides its gradient.
enum class Loss : uint8_t {
  same,    // each computes the same loss, as tensor ranks do, and so has the whole gradient
  shares,  // each computes a share of the loss, as sequence ranks do, and their gradients add up
};

// Returns the sum of `x` over the group. It is differentiable.
at::Tensor sum(const at::Tensor& x, const Group& group, Loss loss);

// A tensor that is in flight. Calling it waits and returns the tensor.
using Pending = std::function<at::Tensor()>;

// Returns a `Pending` that waits for `work` and then calls `result`.
inline Pending after(Work work, Pending result) {
  return [work = std::move(work), result = std::move(result)]() mutable {
    work.wait();
    return result();
  };
}

// Moves activations between the residual stream and the inside of a tensor-parallel layer, which
// needs all `tokens` of [batch, tokens, width] on every tensor rank and leaves a partial sum on
// each. `gather` and `reduce` are each other's backward. By default there is one rank, and both do
// nothing.
struct TensorLink {
  Group tensor;
  Group residual;  // the ranks that shard the residual stream's tokens: `tensor`, or one rank
  int64_t tokens = 0;

  // All-gathers the tokens from each rank's shard `x`. Without sequence parallelism it gives `x`.
  Pending gather(const at::Tensor& x) const;
  // Sums the ranks' partial results and gives this rank's tokens. It may overwrite `partial`.
  Pending reduce(const at::Tensor& partial) const;
};

}  // namespace vitpar::dist
