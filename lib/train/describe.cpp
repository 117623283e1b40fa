#include "describe.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

namespace vitpar::train {
namespace {

// Every rank calls it.
int64_t count_parameters(const Trainer& trainer) {
  const auto& mesh = trainer.mesh();
  int64_t own = 0;
  for (const auto& bucket : trainer.optimizer().buckets()) {
    const auto& holders = bucket.shared ? mesh.stage() : mesh.replicas();
    for (const auto& slot : bucket.slots) {
      for (const auto& piece : dist::pieces(slot.name, slot.parameter)) {
        own += holders.rank() == 0 && !bucket.repeat ? piece.of(slot.parameter).numel() : 0;
      }
    }
  }
  const auto total = at::tensor(own, at::kLong);
  mesh.world().all_reduce(total).wait();
  return total.item<int64_t>();
}

// Such as " (2 data x 2 ring)", where the ranks do more than share the batch.
std::string describe_axes(const dist::Mesh& mesh) {
  std::vector<std::string> axes;
  for (const auto& [name, group] :
       {std::pair{"pipeline", mesh.pipeline()},
        {"data", mesh.data()},
        {"ring", mesh.ring()},
        {"Ulysses", mesh.ulysses()},
        {mesh.residual().size() > 1 ? "sequence-parallel tensor" : "tensor", mesh.tensor()}}) {
    if (group.size() > 1) {
      axes.push_back(concat(group.size(), " ", name));
    }
  }
  return mesh.data().size() == mesh.world().size() ? "" : concat(" (", c10::Join(" x ", axes), ")");
}

std::string describe_start(const Trainer& trainer) {
  const Start& start = trainer.start();
  if (!start.checkpoint) {
    return "";
  }
  const std::string path = start.checkpoint->path();
  return start.resumes
             ? concat("\nresuming from ", path, " after iteration ", start.progress.iteration)
             : concat("\nstarting from the weights of ", path,
                      needs_new_head(start, trainer.progress()) ? ", with a new head" : "");
}

}  // namespace

std::string describe_pipeline(Trainer& trainer) {
  constexpr std::array kVariants{"", " with vocabulary Algorithm 1", " with vocabulary Algorithm 2",
                                 " with an interlaced vocabulary"};
  const auto& plan = trainer.plan();
  const auto timeline = schedule::simulate(plan.schedule(), plan.request().costs);
  return fmt::format("pipeline schedule {}{}, layers by stage: {}; simulated idle share {:.1f}%",
                     schedule::name_of(trainer.resolved().schedule),
                     kVariants.at(static_cast<size_t>(trainer.resolved().vocabulary)),
                     c10::Join(" ", trainer.task().stages().layers), timeline.idle_share * 100);
}

std::string describe_run(Trainer& trainer) {
  const int64_t parameters = count_parameters(trainer);
  const auto& settings = trainer.settings();
  const auto& resolved = trainer.resolved();
  const auto& world = trainer.mesh().world();
  const char* wide = settings.fp64 ? "fp64" : "fp32";
  const char* precision = settings.fp16 ? "fp16" : wide;
  const int shards = trainer.mesh().state_groups(resolved.zero_stage > 0).shards.size();
  return fmt::format(
             "{} with {} parameters in {}, {} tokens per sample, {} training samples\n"
             "ranks: {}{} on {}{}, threads per rank: {}{}\n"
             "{} iterations of {} samples: {} data-parallel x {} accumulated x {} per microbatch",
             settings.program == config::Program::gpt ? "GPT" : "ViT", parameters,
             settings.bf16 ? "bf16" : precision, trainer.task().layout().tokens(),
             settings.mock_data ? "mock"
                                : std::to_string(trainer.task().epoch_size(data::Split::train)),
             world.size(), describe_axes(trainer.mesh()),
             c10::DeviceTypeName(world.device().type(), /*lower_case=*/true),
             world.size() > 1 ? " over " + world.backend() : "", at::get_num_threads(),
             shards > 1 ? concat(", ZeRO ", resolved.zero_stage, " over ", shards) : "",
             resolved.train_iters, resolved.global_batch_size, resolved.data_parallel_size,
             resolved.microbatches, resolved.micro_batch_size) +
         describe_start(trainer);
}

}  // namespace vitpar::train
