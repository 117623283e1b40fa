#pragma once

// What a step's record shows of the routers.

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "vitpar/log/records.h"
#include "vitpar/nn/routers.h"

namespace vitpar::train {

// Returns the mean of each loss over the routers, under Megatron-LM's names, and the extremes of
// the experts' loads. With `each_expert` it adds "expert_load/R.E", for expert E of the R-th
// router.
inline Metrics router_metrics(const std::vector<nn::RouterReport>& reports, bool each_expert) {
  Metrics metrics;
  const auto routers = static_cast<double>(reports.size());
  for (size_t router = 0; const nn::RouterReport& report : reports) {
    for (const auto& [name, loss] :
         {std::pair{"seq_load_balancing_loss", report.balance_loss}, {"z_loss", report.z_loss}}) {
      if (loss) {
        metrics[name] += *loss / routers;
      }
    }
    const auto [least, most] = std::ranges::minmax(report.loads);
    double& lowest = metrics.try_emplace("expert_load_min", least).first->second;
    lowest = std::min(lowest, least);
    metrics["expert_load_max"] = std::max(metrics["expert_load_max"], most);
    for (size_t expert = 0; each_expert && expert < report.loads.size(); ++expert) {
      metrics[fmt::format("expert_load/{}.{}", router, expert)] = report.loads[expert];
    }
    ++router;
  }
  return metrics;
}

}  // namespace vitpar::train
