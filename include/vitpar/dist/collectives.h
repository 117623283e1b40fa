#pragma once

// Collectives on activations.

#include <cstdint>
#include <functional>
#include <utility>

#include "vitpar/dist/group.h"

namespace vitpar::dist {

// What a group's ranks make of a value that they all have, which decides its gradient.
enum class Loss : uint8_t {
  same,    // each computes the same loss, as tensor ranks do, and so has the whole gradient
  shares,  // each computes a share of the loss, as sequence ranks do, and their gradients add up
};

// The sum of `x` over the group, differentiable.
at::Tensor sum(const at::Tensor& x, const Group& group, Loss loss);

// A tensor that is on its way. Calling it waits and gives the tensor.
using Pending = std::function<at::Tensor()>;

inline Pending after(Work work, Pending result) {
  return [work = std::move(work), result = std::move(result)]() mutable {
    work.wait();
    return result();
  };
}

// Moves activations between the residual stream and the inside of a tensor-parallel layer, which
// needs all `tokens` of [batch, tokens, width] on every tensor rank and leaves a partial sum on
// each. `gather` and `reduce` are each other's backward. The default is one rank, where both do
// nothing.
struct TensorLink {
  Group tensor;
  Group residual;  // the ranks that cut the residual stream's tokens: `tensor`, or one rank
  int64_t tokens = 0;

  // All the tokens, from this rank's. With no sequence parallelism, `x` itself.
  Pending gather(const at::Tensor& x) const;
  // This rank's tokens of the sum of the partial results. It may overwrite `partial`.
  Pending reduce(const at::Tensor& partial) const;
};

}  // namespace vitpar::dist
