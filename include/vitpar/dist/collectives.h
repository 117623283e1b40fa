#pragma once

// Collectives on activations: a differentiable sum and all-to-all, and the entry and exit of tensor
// parallelism.

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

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

// Starts to send each rank r the next sent_rows[r] rows of `x`, and to receive received_rows[r]
// from it. This is differentiable. What the caller computes before it takes the result overlaps the
// transfer, and that work's backward overlaps the transfer of the gradient.
Pending start_all_to_all(const at::Tensor& x, const Group& group,
                         const std::vector<int64_t>& received_rows,
                         const std::vector<int64_t>& sent_rows);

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

  // These two are `gather` and `reduce` as differentiable operations.
  at::Tensor enter(const at::Tensor& x) const;
  at::Tensor leave(const at::Tensor& partial) const;
};

}  // namespace vitpar::dist
