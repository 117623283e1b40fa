// Finds the routers of all pipeline ranks, gives each its part of the tallies, and reads them.

#include "vitpar/nn/routers.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <sstream>

#include "dist/texts.h"

namespace vitpar::nn {

Routers::Routers(const torch::nn::Module& model, const dist::Mesh& mesh) {
  std::map<std::string, std::shared_ptr<Router>> own;
  std::string lines;
  for (const auto& module : model.modules(/*include_self=*/false)) {
    if (const auto router = std::dynamic_pointer_cast<Router>(module);
        router && own.emplace(router->path_, router).second) {
      lines += fmt::format("{} {:d} {:d} {}\n", router->weight_.size(0),
                           router->options_.balance_loss > 0, router->options_.z_loss > 0,
                           router->path_);
    }
  }
  for (int rank = 0; rank < mesh.pipeline().size(); ++rank) {
    std::istringstream stream(dist::broadcast_text(mesh.pipeline(), lines, rank));
    Entry entry;
    for (int64_t experts = 0; stream >> experts >> entry.has_balance_loss >> entry.has_z_loss &&
                              std::getline(stream.ignore(), entry.name);) {
      entry.tallies = {0, Router::kLosses + experts};
      entries_.push_back(entry);
    }
  }
  // This order puts layer 2 before layer 10.
  std::ranges::sort(entries_, [](const Entry& one, const Entry& other) {
    return ::strverscmp(one.name.c_str(), other.name.c_str()) < 0;
  });
  int64_t size = 0;
  for (Entry& entry : entries_) {
    entry.tallies = entry.tallies.shifted(size);
    entry.router = own[entry.name];
    size = entry.tallies.end;
  }
  tallies_ = at::zeros({size}, at::TensorOptions(at::kDouble).device(mesh.device()));
}

void Routers::begin_step(int64_t sequences, double scale) {
  require(sequences > 0, "Routers::begin_step: a global batch cannot have ", sequences,
          " sequences");
  sequences_ = sequences;
  tallies_.zero_();
  for (const Entry& entry : entries_) {
    if (entry.router) {
      entry.router->scale_ = scale / static_cast<double>(sequences);
      entry.router->tallies_ = narrow(tallies_, 0, entry.tallies);
    }
  }
}

std::vector<RouterReport> Routers::end_step(const at::Tensor& sums, bool updates) {
  require(sequences_ > 0, "Routers::end_step: no step has begun");
  require(sums.defined() && sums.sizes() == tallies_.sizes(),
          "Routers::end_step: needs the sum of the ranks' `tallies()`, which has ",
          tallies_.numel(), " numbers");
  const auto sequences = static_cast<double>(std::exchange(sequences_, 0));
  const auto all = sums.cpu().to(at::kDouble).contiguous();
  std::vector<RouterReport> reports;
  for (const Entry& entry : entries_) {
    const auto own = narrow(all, 0, entry.tallies);
    const auto* values = own.const_data_ptr<double>();
    const auto loads = own.slice(0, Router::kLosses);
    const double mean = loads.sum().item<double>() / static_cast<double>(loads.numel());
    RouterReport& report = reports.emplace_back(RouterReport{entry.name});
    report.balance_loss =
        entry.has_balance_loss ? std::optional(values[0] / sequences) : std::nullopt;
    report.z_loss = entry.has_z_loss ? std::optional(values[1] / sequences) : std::nullopt;
    for (int64_t i = Router::kLosses; i < own.numel(); ++i) {
      report.loads.push_back(mean > 0 ? values[i] / mean : 0);
    }
    if (Router* const router = entry.router.get()) {
      router->scale_.reset();
      // A frozen router keeps its choices.
      if (updates && router->bias_.defined() && router->weight_.requires_grad()) {
        router->bias_.add_(upload((mean - loads).sign_(), tallies_.device()),
                           *router->options_.bias_update_rate);
      }
    }
  }
  return reports;
}

}  // namespace vitpar::nn
