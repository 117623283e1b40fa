// Compares hashes of the program and of the declared inputs across the pipeline's ranks.

#include "agreement.h"

#include <ATen/ATen.h>
#include <c10/util/hash.h>

#include <optional>

namespace vitpar::pipeline {
namespace {

// Each rank passes a hash for each topic, or 0 where the topic does not concern it. Returns the
// first topic on which two ranks differ.
std::optional<int64_t> first_dispute(const std::vector<size_t>& hashes, const dist::Group& group) {
  const auto own = at::tensor(std::vector<int64_t>(hashes.begin(), hashes.end()), at::kLong);
  const auto all = at::empty({group.size(), own.size(0)}, at::kLong);
  group.all_gather(all, own).wait();
  for (int64_t topic = 0; topic < own.size(0); ++topic) {
    const auto column = all.select(1, topic);
    const auto said = column.masked_select(column.ne(0));
    if (said.numel() > 0 && said.ne(said[0]).any().item<bool>()) {
      return topic;
    }
  }
  return {};
}

}  // namespace

void require_same_program(const schedule::Program& program, const dist::Group& pipeline) {
  size_t hash = 0;
  for (const auto& instructions : program) {
    for (const auto& instruction : instructions) {
      const auto* pass = std::get_if<schedule::Pass>(&instruction);
      hash = pass != nullptr ? c10::get_hash(hash, pass->kind, pass->stage, pass->microbatch)
                             : c10::get_hash(hash, instruction.index());
      if (const auto* exchange = std::get_if<schedule::Exchange>(&instruction)) {
        for (const auto& receive : exchange->receives) {
          hash = c10::get_hash(hash, receive.is_gradient, receive.stage);
        }
      } else if (const auto* collective = std::get_if<schedule::Collective>(&instruction)) {
        hash = c10::get_hash(hash, collective->shared);
      }
    }
  }
  require(!first_dispute({hash | 1U}, pipeline),
          "Executor: the pipeline's ranks were given different schedules or costs; make them from "
          "the same numbers on all");
}

void require_same_inputs(const schedule::Schedule& schedule, const Model& model,
                         const dist::Group& pipeline) {
  const int stages = schedule.stages();
  const auto holds = [&](int stage) { return schedule.rank_of_stage[stage] == pipeline.rank(); };
  std::vector<size_t> hashes(stages + 1);
  for (int stage = 1; stage <= stages; ++stage) {
    const bool concerned = stage < stages ? holds(stage - 1) || holds(stage)
                                          : schedule.has(schedule::PassKind::softmax);
    for (int microbatch = 0; concerned && microbatch < schedule.microbatches; ++microbatch) {
      for (const auto& [shape, dtype] : model.inputs({stage, microbatch})) {
        hashes[stage] = c10::get_hash(hashes[stage], shape, dtype);
      }
      hashes[stage] |= 1U;
    }
  }
  const auto stage = first_dispute(hashes, pipeline);
  require(!stage, "Model::inputs declares other shapes or types for stage ", stage.value_or(0),
          " on the rank that sends them than on a rank that receives them");
}

}  // namespace vitpar::pipeline
