// Exchanges the numbers of rows between the expert ranks, and then the rows.

#include "vitpar/ops/dispatch.h"

#include <ATen/ATen.h>

#include "vitpar/core/error.h"

namespace vitpar::ops {

Dispatch::Dispatch(const at::Tensor& choices, int64_t experts, const dist::Group& ranks)
    : ranks_(ranks), by_expert_(choices, experts), groups_(by_expert_.sizes()) {
  if (ranks.size() == 1) {
    return;
  }
  require(experts % ranks.size() == 0, "Dispatch: ", ranks.size(), " ranks do not divide ", experts,
          " experts");
  const int64_t own = experts / ranks.size();
  const auto sent = by_expert_.sizes().view({ranks.size(), own});
  const auto received = at::empty_like(sent);
  const std::vector<int64_t> ones(ranks.size(), 1);
  ranks.all_to_all(received, sent, ones, ones).wait();

  const auto on_host = at::stack({sent, received}).cpu();
  const auto totals = on_host.sum(2);
  const auto* rows = totals.const_data_ptr<int64_t>();
  sent_rows_.assign(rows, rows + ranks.size());
  received_rows_.assign(rows + ranks.size(), rows + totals.numel());
  groups_ = Groups(on_host[1].sum(0));
  if (own > 1) {
    const auto expert_of_row =
        at::arange(own, received.options())
            .repeat({ranks.size()})
            .repeat_interleave(received.flatten(), 0, totals[1].sum().item<int64_t>());
    by_own_expert_.emplace(expert_of_row.unsqueeze(1), own);
  }
}

dist::Pending Dispatch::send(const at::Tensor& x) const {
  auto rows = by_expert_.spread(x);
  if (ranks_.size() == 1) {
    return [rows] { return rows; };
  }
  return [this, arrived = dist::start_all_to_all(rows, ranks_, received_rows_, sent_rows_)] {
    return by_own_expert_ ? by_own_expert_->spread(arrived()) : arrived();
  };
}

at::Tensor Dispatch::combine(const at::Tensor& results, const at::Tensor& gates) const {
  if (ranks_.size() == 1) {
    return by_expert_.combine(results, gates);
  }
  const auto by_sender = by_own_expert_ ? by_own_expert_->combine(results) : results;
  return by_expert_.combine(dist::start_all_to_all(by_sender, ranks_, sent_rows_, received_rows_)(),
                            gates);
}

}  // namespace vitpar::ops
