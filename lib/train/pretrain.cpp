#include "vitpar/train/pretrain.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "vitpar/train/trainer.h"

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

std::string describe(const config::Settings& settings, Trainer& trainer, int64_t parameters) {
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
      settings.mock_data ? "mock" : std::to_string(trainer.task().epoch_size(data::Split::train)),
      world.size(), describe_axes(trainer.mesh()),
      c10::DeviceTypeName(world.device().type(), /*lower_case=*/true),
      world.size() > 1 ? " over " + world.backend() : "", at::get_num_threads(),
      shards > 1 ? concat(", ZeRO ", resolved.zero_stage, " over ", shards) : "",
      resolved.train_iters, resolved.global_batch_size, resolved.data_parallel_size,
      resolved.microbatches, resolved.micro_batch_size);
}

}  // namespace

void pretrain(const config::Settings& settings, const dist::World& world,
              const std::vector<std::string>& notes) {
  Trainer trainer(settings, world);
  const auto& resolved = trainer.resolved();
  const int64_t last = std::min(resolved.train_iters, settings.exit_interval.value_or(INT64_MAX));

  const int64_t parameters = count_parameters(trainer);

  std::optional<Reporter> reporter;
  if (world.rank() == 0) {
    reporter.emplace(ReporterOptions{.total_iterations = last,
                                     .global_batch_size = resolved.global_batch_size,
                                     .log_interval = settings.log_interval,
                                     .log_throughput = settings.log_throughput,
                                     .metrics_file = settings.metrics_file.value_or(""),
                                     .terminal = stdout_is_terminal(),
                                     .show_samples = settings.program == config::Program::vit});
    for (const auto* lines : {&notes, &resolved.notes}) {
      for (const auto& line : *lines) {
        reporter->note(line);
      }
    }
    reporter->note(describe(settings, trainer, parameters));
    if (trainer.mesh().pipeline().size() > 1) {
      reporter->note(describe_pipeline(trainer) + " from FLOPs");
    }
  }
  const auto evaluate = [&](data::Split split) {
    if (settings.eval_iters != 0 && trainer.task().size(split) > 0) {
      const auto record = trainer.evaluate(split);
      if (reporter) {
        reporter->evaluation(record);
      }
    }
  };

  for (int64_t iteration = 1; iteration <= last; ++iteration) {
    const auto record = trainer.step();
    if (reporter) {
      reporter->step(record);
      if (record.skipped) {
        reporter->note(fmt::format(
            "iteration {} overflowed at the loss scale {:g} and was skipped; the scale is now {:g}",
            iteration, record.loss_scale, trainer.optimizer().loss_scale()));
      }
      if (record.replanned) {
        reporter->note(describe_pipeline(trainer) + " from measured times");
      }
    }
    if (iteration % settings.eval_interval == 0 || iteration == resolved.train_iters) {
      evaluate(data::Split::valid);
    }
  }
  if (last == resolved.train_iters) {
    evaluate(data::Split::test);
    if (const auto text = trainer.task().showcase(); reporter && !text.empty()) {
      reporter->note(text);
    }
  }
  // Rank 0 may serve the job's store, and no rank may close while another still reads from it.
  world.all().barrier();
}

}  // namespace vitpar::train
