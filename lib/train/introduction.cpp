#include "introduction.h"

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "describe.h"
#include "vitpar/config/command.h"
#include "vitpar/dist/device.h"

namespace vitpar::train {
namespace {

void introduce_evaluation(const config::Settings& s, const Task& task,
                          std::vector<std::string>& lines) {
  const int64_t size = task.size(data::Split::valid);
  if (s.eval_iters > 0) {
    lines.push_back(config::as_flag(s, "eval-iters") +
                    " scores only that many batches; -1 scores every sample");
  }
  if (task.images() == nullptr && !s.data_path.empty()) {
    lines.push_back(fmt::format("evaluating on the valid and test shares of {}, by --split {}",
                                fmt::join(s.data_path, " "), s.split));
  } else if (task.images() != nullptr && !s.data_path.empty() && size > 0) {
    const int64_t labelled = task.count_targets(data::Split::valid, {0, size});
    lines.push_back(concat(
        s.data_path[0], " has ", size, " ",
        data::name_of(task.images()->part_of(data::Split::valid)), " images",
        labelled == size
            ? ""
            : concat("; only the ", labelled, " in a folder with a class's name are scored")));
  }
}

}  // namespace

std::vector<std::string> introduce_job(Trainer& trainer, const Estimate& needs,
                                       int ranks_per_node) {
  const config::Settings& s = trainer.settings();
  const auto& resolved = trainer.resolved();
  const auto& world = trainer.mesh().world();
  const Task& task = trainer.task();
  const int64_t samples = task.epoch_size(data::Split::train);
  std::vector lines{
      describe_run(s, resolved, needs, samples,
                   concat(" on ", c10::DeviceTypeName(world.device().type(), /*lower_case=*/true),
                          world.size() > 1 ? " over " + world.backend() : "",
                          ", threads per rank: ", at::get_num_threads()))};
  if (const Start& start = trainer.start(); start.resumes) {
    lines.push_back(concat("resuming from ", start.checkpoint->path().string(), " after iteration ",
                           trainer.progress().iteration));
  } else if (start.checkpoint) {
    lines.push_back("starting from the weights of " + start.checkpoint->path().string());
  }
  lines.insert(lines.end(), trainer.input().notes.begin(), trainer.input().notes.end());
  if (trainer.mesh().pipeline().size() > 1) {
    lines.push_back(describe_pipeline(resolved, needs, needs.idle_share) + " from FLOPs");
  }
  if (s.skip_train) {
    introduce_evaluation(s, task, lines);
    return lines;
  }
  lines.push_back(fmt::format("{:.3g} FLOPs per iteration, and about {} of tensors per rank",
                              needs.flops, in_bytes(needs.most_memory().total())));
  if (s.log_flops) {
    lines.push_back(describe_modules(s, resolved, needs));
  }
  if (task.images() != nullptr && s.eval_iters != 0 && task.size(data::Split::valid) == 0) {
    lines.emplace_back("the data have no part named valid, val or test, so there is no evaluation");
  }
  const int sharing = world.device().is_cpu() ? std::max(ranks_per_node, 1) : 1;
  const auto bytes = static_cast<double>(dist::device_info(world.device()).memory_bytes);
  std::ranges::copy(advise(s, resolved, needs, {ranks_per_node, bytes / sharing, samples}),
                    std::back_inserter(lines));
  if (!s.save && !s.benchmark) {
    lines.emplace_back("without --save, the trained weights will not be kept");
  }
  return lines;
}

}  // namespace vitpar::train
