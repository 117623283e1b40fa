#include "describe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace vitpar::train {
namespace {

// Such as " (2 data x 2 ring)", where the ranks do more than share the batch.
std::string describe_axes(const config::Settings& s, const config::Resolved& r) {
  std::vector<std::string> axes;
  for (const auto& [name, size] : {std::pair{"pipeline", s.pipeline_model_parallel_size},
                                   {"data", r.data_parallel_size},
                                   {"ring", r.ring_size},
                                   {"Ulysses", s.ulysses_size},
                                   {s.sequence_parallel ? "sequence-parallel tensor" : "tensor",
                                    s.tensor_model_parallel_size}}) {
    if (size > 1) {
      axes.push_back(concat(size, " ", name));
    }
  }
  return r.data_parallel_size == r.world_size ? "" : fmt::format(" ({})", fmt::join(axes, " x "));
}

}  // namespace

std::string in_bytes(double bytes) {
  return bytes >= 0x1p30 ? fmt::format("{:.2f} GiB", bytes / 0x1p30)
                         : fmt::format("{:.1f} MiB", bytes / 0x1p20);
}

std::string describe_run(const config::Settings& settings, const config::Resolved& resolved,
                         const Estimate& needs, int64_t samples, const std::string& machine) {
  const char* wide = settings.fp64 ? "fp64" : "fp32";
  const char* precision = settings.fp16 ? "fp16" : wide;
  const int64_t shards =
      resolved.zero_stage > 0 ? settings.mics_shard_size.value_or(resolved.replicas) : 1;
  const std::string epoch = settings.mock_data ? "mock" : std::to_string(samples);
  const std::string batches =
      settings.skip_train
          ? fmt::format("{} data-parallel x {} per microbatch", resolved.data_parallel_size,
                        resolved.micro_batch_size)
          : fmt::format(
                "{} iterations of {} samples: {} data-parallel x {} accumulated x {} per "
                "microbatch",
                resolved.train_iters, resolved.global_batch_size, resolved.data_parallel_size,
                resolved.microbatches, resolved.micro_batch_size);
  return fmt::format(
      "{} with {:.0f} parameters in {}, {} tokens per sample{}\n"
      "ranks: {}{}{}{}\n"
      "{}",
      settings.program == config::Program::gpt ? "GPT" : "ViT", needs.parameters,
      settings.bf16 ? "bf16" : precision, needs.tokens,
      epoch == "0" ? "" : concat(", ", epoch, " training samples"), resolved.world_size,
      describe_axes(settings, resolved), machine,
      shards > 1 ? concat(", ZeRO ", resolved.zero_stage, " over ", shards) : "", batches);
}

std::string describe_pipeline(const config::Resolved& resolved, const Estimate& needs,
                              double idle_share) {
  constexpr std::array kVariants{"", " with vocabulary Algorithm 1", " with vocabulary Algorithm 2",
                                 " with an interlaced vocabulary"};
  return fmt::format("pipeline schedule {}{}, layers by stage: {}; simulated idle share {:.1f}%",
                     schedule::name_of(resolved.schedule),
                     kVariants.at(static_cast<size_t>(resolved.vocabulary)),
                     fmt::join(needs.layers, " "), idle_share * 100);
}

std::string describe_memory(const Memory& memory) {
  return fmt::format("{}: weights {}, gradients {}, optimizer {}, activations {}, working {}",
                     in_bytes(memory.total()), in_bytes(memory.weights), in_bytes(memory.gradients),
                     in_bytes(memory.optimizer), in_bytes(memory.activations),
                     in_bytes(memory.working));
}

std::string describe_modules(const config::Settings& settings, const config::Resolved& resolved,
                             const Estimate& needs) {
  const auto row = [&](const std::string& name, double parameters, double flops) {
    return fmt::format("\n{:26} {:14.0f} {:22.0f} {:5.1f}%", name, parameters, flops,
                       100 * flops / needs.flops);
  };
  std::string table = fmt::format("{:26} {:>14} {:>22} {:>6}", "module", "parameters",
                                  "FLOPs per iteration", "share");
  for (const models::Module& module : needs.modules) {
    const bool repeats = module.place == models::Module::Place::each_layer;
    const auto count = static_cast<double>(repeats ? settings.num_layers.value_or(0) : 1);
    table += row((repeats ? "layers.*." : "") + module.name, count * module.parameters,
                 count * module.flops * static_cast<double>(resolved.global_batch_size));
  }
  return table + row("total", needs.parameters, needs.flops);
}

}  // namespace vitpar::train
