#pragma once

// The double-buffered communication of ring attention.

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "vitpar/dist/group.h"

namespace vitpar::attention {

// Carries keys and values, or their gradients, around the ring, in one message for each hop. Two
// buffers take turns: the allocator cannot reuse a buffer that NCCL has been given until the GPU
// has caught up, so fresh buffers would pile up while the host runs ahead.
class Relay {
 public:
  // Keys and values, both [batch, heads, the step's tokens, head_dim].
  struct Pair {
    at::Tensor k, v;
  };

  // The keys that this rank holds in one step: how many ranks back their owner is, and how many
  // they are. All ranks have the same distances, which start at 0 and rise.
  struct Stop {
    int distance = 0;
    int64_t tokens = 0;
  };

  // `like` gives the sizes other than the tokens.
  Relay(dist::Group group, std::vector<Stop> stops, at::Tensor like, at::ScalarType type)
      : group_(std::move(group)), stops_(std::move(stops)), like_(std::move(like)), type_(type) {}

  // Waits for the pair that an earlier rank passed on in the step before, and returns it. If
  // nothing was passed on, the caller is to fill the returned buffers. The step after the last is
  // back at this rank's own tokens.
  Pair receive(size_t step) {
    work_.wait();
    const auto both = buffer(step).transpose(2, 3);
    return {both[0], both[1]};
  }

  // Starts to send this step's pair to the next rank that needs it, and to receive the next step's.
  // The previous step's pair is overwritten.
  void pass_on(size_t step) {
    const int ranks = group_.size();
    const int hop =
        (step + 1 < stops_.size() ? stops_[step + 1].distance : ranks) - stops_[step].distance;
    work_ = group_.exchange({{buffer(step), (group_.rank() + hop) % ranks}},
                            {{buffer(step + 1), (group_.rank() + ranks - hop) % ranks}});
  }

 private:
  // [2, batch, the step's tokens, heads, head_dim], contiguous.
  at::Tensor buffer(size_t step) {
    const int64_t per_token = 2 * like_.size(0) * like_.size(1) * like_.size(3);
    at::Tensor& flat = buffers_[step % 2];
    if (!flat.defined()) {
      const int64_t most = std::ranges::max(stops_, {}, &Stop::tokens).tokens;
      flat = at::empty({per_token * most}, like_.options().dtype(type_));
    }
    const int64_t tokens = stops_[step % stops_.size()].tokens;
    return flat.narrow(0, 0, per_token * tokens)
        .view({2, like_.size(0), tokens, like_.size(1), like_.size(3)});
  }

  dist::Group group_;
  std::vector<Stop> stops_;
  at::Tensor like_;
  at::ScalarType type_;
  std::array<at::Tensor, 2> buffers_;
  dist::Work work_;
};

}  // namespace vitpar::attention
