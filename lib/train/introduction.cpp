// Describes the model, the layout and the start of a job, with advice on them.

#include "introduction.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "estimate/describe.h"
#include "io/units.h"
#include "layout_choice.h"
#include "vitpar/config/command.h"
#include "vitpar/dist/device.h"

namespace vitpar::train {

std::vector<std::string> introduce_job(const std::string& model_name, Trainer& trainer,
                                       const Estimate& needs, int ranks_per_node) {
  const config::Settings& s = trainer.settings();
  const auto& resolved = trainer.resolved();
  const auto& world = trainer.mesh().world();

  const int64_t samples = trainer.dataset().size(Split::train);
  std::vector lines{describe_run(
      model_name, s, resolved, needs, samples,
      fmt::format(" on {}{}, threads per rank: {}",
                  c10::DeviceTypeName(world.device().type(), /*lower_case=*/true),
                  world.size() > 1 ? " over " + world.backend() : "", at::get_num_threads()))};
  if (const Start& start = trainer.setup().start; start.resumes) {
    lines.push_back(fmt::format("resuming from {} after iteration {}",
                                start.checkpoint->path().string(), trainer.progress().iteration));
  } else if (start.checkpoint) {
    lines.push_back("starting from the weights of " + start.checkpoint->path().string());
  }
  lines.insert(lines.end(), trainer.setup().notes.begin(), trainer.setup().notes.end());
  if (trainer.mesh().pipeline().size() > 1) {
    lines.push_back(describe_pipeline(trainer.run().layout, needs, needs.idle_share) +
                    " from FLOPs");
  }
  if (s.skip_train) {
    if (s.eval_iters > 0) {
      lines.push_back(config::as_flag(s, "eval-iters") +
                      " scores only that many batches; -1 scores every sample");
    }
    return lines;
  }
  lines.push_back(fmt::format("{:.3g} FLOPs per iteration, and about {} of tensors per rank",
                              needs.flops, io::in_bytes(needs.most_memory().total())));
  if (s.log_flops) {
    lines.push_back(describe_modules(trainer.inventory(), resolved.global_batch_size));
  }
  const int sharing = world.device().is_cpu() ? std::max(ranks_per_node, 1) : 1;
  const auto bytes = static_cast<double>(dist::device_info(world.device()).memory_bytes);
  const Hardware around{.ranks_per_node = s.ranks_per_node.value_or(ranks_per_node),
                        .device_bytes = bytes / sharing};
  std::ranges::copy(advise(s, resolved, trainer.inventory(), needs, with_given_memory(around, s)),
                    std::back_inserter(lines));
  if (!s.save && !s.benchmark) {
    lines.emplace_back("without --save, the trained weights will not be kept");
  }
  return lines;
}

}  // namespace vitpar::train
