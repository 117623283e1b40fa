#pragma once

// Takes tokens to the ranks that hold their experts, and the results back.

#include <optional>
#include <vector>

#include "vitpar/dist/collectives.h"
#include "vitpar/ops/grouped.h"
#include "vitpar/ops/permutation.h"

namespace vitpar::ops {

// One layer's traffic for one microbatch. Rank r of `ranks` holds the r-th equal share of the
// experts, and every rank makes the same calls. No token is dropped, so the ranks must tell each
// other their numbers of rows: with several ranks, the constructor waits for the device.
class Dispatch {
 public:
  // choices: int64 [tokens, top_k]
  Dispatch(const at::Tensor& choices, int64_t experts, const dist::Group& ranks);

  // x: [tokens, width]. Starts to send each token to its experts. The result has the rows that all
  // ranks have sent to this one, sorted as `groups` says. The dispatch must outlive it.
  dist::Pending send(const at::Tensor& x) const;
  const Groups& groups() const { return groups_; }

  // Takes a result for each of those rows. Returns [tokens, width]: the sum of each of this rank's
  // tokens' results, weighted by its `gates`, which are [tokens, top_k].
  at::Tensor combine(const at::Tensor& results, const at::Tensor& gates) const;

 private:
  dist::Group ranks_;
  Permutation by_expert_;
  Groups groups_;
  std::vector<int64_t> sent_rows_, received_rows_;  // by rank
  // Rows arrive sorted by their sender. If this rank has several experts, it sorts them again.
  std::optional<Permutation> by_own_expert_;
};

}  // namespace vitpar::ops
