// Cuts a model into stages, simulates its schedule, and finds each pipeline rank's memory.

#include "vitpar/estimate/estimate.h"

#include "memory.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::train {

nn::Stages stages_of(const nn::Inventory& model, const Layout& layout) {
  nn::Stages stages{
      .ranks = schedule::placement(layout.schedule, layout.mesh.pipeline, layout.stages_per_rank),
      .vocabulary_parallel = layout.vocabulary != schedule::Vocabulary::none};
  if (layout.last_stage_layers) {
    stages.balance.last_layers = layout.last_stage_layers;
  } else if (layout.balances_layers && !stages.vocabulary_parallel) {
    stages.balance = nn::Costs(model).balance();
  }
  return stages;
}

schedule::Request schedule_request(const nn::Inventory& model, const RunOptions& run) {
  const Layout& layout = run.layout;
  schedule::Request request{.ranks = layout.mesh.pipeline,
                            .microbatches = static_cast<int>(layout.microbatches),
                            .chunks = layout.stages_per_rank,
                            .vocabulary = layout.vocabulary};
  request.costs = nn::Costs(model, run.dtype, layout.mesh)
                      .by_stage(stages_of(model, layout), layout.vocabulary);
  request.memory_limit =
      default_memory_limit(layout.schedule, request, layout.max_pending_backward);
  return request;
}

Estimate estimate(const nn::Inventory& model, const RunOptions& run,
                  const EstimateOptions& options) {
  const nn::Costs costs(model, run.dtype, run.layout.mesh);
  const auto stages = stages_of(model, run.layout);
  const auto request = schedule_request(model, run);
  const auto timeline = options.schedule != nullptr
                            ? simulate(*options.schedule, request.costs)
                            : simulate(generate(run.layout.schedule, request), request.costs);
  Estimate found{.parameters = model.parameters(),
                 .tokens = model.tokens,
                 .flops = costs.training_flops() * static_cast<double>(run.batches.size),
                 .layers = std::vector<int64_t>(stages.count()),
                 .idle_share = timeline.idle_share,
                 .active_parameters = model.active_parameters()};
  for (const auto& stack : model.stacks) {
    std::ranges::transform(found.layers, stages.layers_of(stack.layers, stack.chain),
                           found.layers.begin(), std::plus());
  }
  const ModelParts parts(model, rule_of(options));
  for (size_t rank = 0; const RankParameters& held : parts.held(stages, run.layout.mesh)) {
    found.memory.push_back(rank_memory(held, model, run, options.backend,
                                       timeline.peak_memory[rank++], costs.working_bytes()));
  }
  found.matrix_work = add_matrix_work(parts, stages, rule_of(options), run, found.memory);
  return found;
}

}  // namespace vitpar::train
