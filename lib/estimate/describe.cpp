// Formats a run's model, layout, memory and FLOPs.

#include "describe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/units.h"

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
      axes.push_back(fmt::format("{} {}", size, name));
    }
  }
  return r.data_parallel_size == r.world_size ? "" : fmt::format(" ({})", fmt::join(axes, " x "));
}

// Under --train-epochs, a dry run that lacks the data does not know the number of iterations.
std::string describe_batches(const config::Settings& s, const config::Resolved& r) {
  const auto& stretches = r.batches.stretches();
  const auto smallest = std::ranges::min(stretches, {}, &config::BatchSchedule::Stretch::size).size;
  const bool changes = smallest != r.global_batch_size;
  const std::string epochs = s.train_epochs ? fmt::format("{} epoch{} in ", *s.train_epochs,
                                                          s.train_epochs == 1 ? "" : "s")
                                            : "";
  std::string text = fmt::format(
      "{}{}iterations of {}{} samples: {} data-parallel x {}{} accumulated x {} per microbatch",
      epochs, r.train_iters > 0 ? fmt::format("{} ", r.train_iters) : "",
      changes ? fmt::format("{} to ", smallest) : "", r.global_batch_size, r.data_parallel_size,
      changes ? "up to " : "", r.microbatches, r.micro_batch_size);
  if (stretches.size() > 1) {
    text +=
        fmt::format("\nthe global batch starts at {}, and is {} from iteration {} on{}",
                    stretches.front().size, stretches.back().size, stretches.back().iteration + 1,
                    r.train_iters > 0 && stretches.back().iteration >= r.train_iters
                        ? ", which the run does not reach"
                        : "");
  }
  return text;
}

}  // namespace

std::string precision_name(at::ScalarType type) {
  return std::map<at::ScalarType, std::string>{
      {at::kBFloat16, "bf16"}, {at::kHalf, "fp16"}, {at::kFloat, "fp32"}, {at::kDouble, "fp64"}}
      .at(type);
}

std::string describe_run(const std::string& model_name, const config::Settings& settings,
                         const config::Resolved& resolved, const Estimate& needs, int64_t samples,
                         const std::string& machine) {
  const int64_t shards =
      resolved.zero_stage > 0 ? settings.mics_shard_size.value_or(resolved.replicas) : 1;
  const int64_t spread = settings.expert_model_parallel_size;
  const std::string epoch = settings.mock_data ? "mock" : std::to_string(samples);
  const std::string batches =
      settings.skip_train ? fmt::format("{} data-parallel x {} per microbatch",
                                        resolved.data_parallel_size, resolved.micro_batch_size)
                          : describe_batches(settings, resolved);
  return fmt::format(
      "{} with {:.0f} parameters{} in {}, {} tokens per sample{}\n"
      "ranks: {}{}{}{}{}\n"
      "{}",
      model_name, needs.parameters,
      needs.active_parameters < needs.parameters
          ? fmt::format(" ({:.0f} for each token)", needs.active_parameters)
          : "",
      precision_name(compute_type(settings)), needs.tokens,
      epoch == "0" ? "" : fmt::format(", {} training samples", epoch), resolved.world_size,
      describe_axes(settings, resolved), machine,
      spread > 1 ? fmt::format(", experts over {}", spread) : "",
      shards > 1 ? fmt::format(", ZeRO {} over {}", resolved.zero_stage, shards) : "", batches);
}

std::string describe_pipeline(const Layout& layout, const Estimate& needs, double idle_share) {
  constexpr std::array kVariants{"", " with vocabulary Algorithm 1", " with vocabulary Algorithm 2",
                                 " with an interlaced vocabulary"};
  return fmt::format("pipeline schedule {}{}, layers by stage: {}; simulated idle share {:.1f}%",
                     schedule::name_of(layout.schedule),
                     kVariants.at(static_cast<size_t>(layout.vocabulary)),
                     fmt::join(needs.layers, " "), idle_share * 100);
}

std::string describe_matrix_work(const std::string& optimizer, const Estimate& needs,
                                 int64_t ranks) {
  const MatrixWork& work = needs.matrix_work;
  return fmt::format(
      "{}: {} whole matrices, {:.4g} FLOPs per iteration; at the model's rate, the busiest rank's "
      "{:.0f}% of them add {:.1f}% to an iteration's time",
      optimizer, work.matrices, work.flops, 100 * work.busiest_flops / work.flops,
      100 * work.busiest_flops * static_cast<double>(ranks) / needs.flops);
}

std::string describe_memory(const Memory& memory) {
  return fmt::format("{}: weights {}, gradients {}, optimizer {}, activations {}, working {}",
                     io::in_bytes(memory.total()), io::in_bytes(memory.weights),
                     io::in_bytes(memory.gradients), io::in_bytes(memory.optimizer),
                     io::in_bytes(memory.activations), io::in_bytes(memory.working));
}

std::string describe_modules(const nn::Inventory& model, int64_t global_batch_size) {
  struct Row {
    std::string name;
    double parameters = 0, flops = 0;
  };
  const nn::Costs costs(model);
  const auto samples = static_cast<double>(global_batch_size);
  std::vector<Row> rows;
  for (const auto& module : model.modules) {
    std::string name = module.name;
    if (module.place.kind == nn::Place::layer) {
      const std::string number = fmt::format("layers.{}", module.place.index);
      name.replace(name.find(number), number.size(), "layers.*");
    }
    auto row = std::ranges::find(rows, name, &Row::name);
    row = row == rows.end() ? rows.insert(row, {name}) : row;
    row->parameters += module.parameters;
    row->flops += samples * nn::Costs::total(costs.of(module));
  }
  std::erase_if(rows, [](const Row& row) { return row.parameters == 0 && row.flops == 0; });
  const double flops = samples * costs.training_flops();
  rows.push_back({"total", model.parameters(), flops});

  std::string table = fmt::format("{:38} {:>14} {:>22} {:>6}", "module", "parameters",
                                  "FLOPs per iteration", "share");
  for (const Row& row : rows) {
    table += fmt::format("\n{:38} {:14.0f} {:22.0f} {:5.1f}%", row.name, row.parameters, row.flops,
                         100 * row.flops / flops);
  }
  return table;
}

}  // namespace vitpar::train
