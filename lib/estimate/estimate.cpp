// Adds up each pipeline rank's weights, state and activations, and simulates its schedule.

#include "vitpar/estimate/estimate.h"

#include <c10/util/accumulate.h>

#include <numeric>

#include "vitpar/optim/adamw.h"
#include "vitpar/optim/matrix_rule.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::train {
namespace {

// The numbers of parameters that one rank holds before ZeRO, with the tables' padding.
struct RankParameters {
  double all = 0;
  double layer = 0;  // of its largest block
  double table = 0;  // of its largest table of tokens
  double tied = 0;   // of a table that it uses twice, and sums apart for each use
  double head_rows = 0, head_width = 0;
  double state = 0;                   // the update rule's state for all of them, in elements
  std::vector<dist::Record> records;  // those that the rule does not hand on to another
};

// Returns how many numbers of state the rule keeps, on average, for each of the module's weights.
// Adds to `records` the parameters that the rule does not hand on to another. A tied head has no
// parameter of its own, so its name stands in for the embedding's.
double state_tensors_of(const nn::Inventory::Module& module, const nn::Inventory& model,
                        const optim::UpdateRule& rule, std::vector<dist::Record>& records) {
  const auto count = [&](const dist::Record& record) {
    return static_cast<double>(rule.rule_for(record).state_names().size());
  };
  double total = 0;
  for (const std::string& name : module.weights) {
    const dist::Record record{name, model.shapes.at(name)};
    total += count(record) * static_cast<double>(c10::multiply_integers(record.shape));
    if (&rule.rule_for(record) == &rule) {
      records.push_back(record);
    }
  }
  return module.parameters > 0 ? total / module.parameters : count({module.name});
}

RankParameters parameters_of(const nn::Inventory& model, const nn::Stages& stages,
                             const dist::MeshShape& mesh, const optim::UpdateRule& rule, int rank) {
  std::vector<std::vector<int>> rank_of_layer;  // by stack
  for (const auto& stack : model.stacks) {
    auto& ranks = rank_of_layer.emplace_back();
    for (size_t stage = 0; const int64_t count : stages.layers_of(stack.layers, stack.chain)) {
      ranks.insert(ranks.end(), count, stages.ranks[stage++]);
    }
  }
  RankParameters held;
  std::map<std::pair<size_t, int64_t>, double> blocks;
  for (const auto& module : model.modules) {
    const nn::Place& place = module.place;
    const bool is_spread = module.table && stages.vocabulary_parallel;
    const int end =
        place.kind == nn::Place::first_stage ? stages.ranks.front() : stages.ranks.back();
    if (!is_spread &&
        rank != (place.kind == nn::Place::layer ? rank_of_layer[place.stack][place.index] : end)) {
      continue;
    }
    double own = module.parameters - module.sharded_parameters * (1 - 1.0 / mesh.tensor);
    if (const auto& table = module.table) {
      const int64_t shards = int64_t{mesh.tensor} * (is_spread ? mesh.pipeline : 1);
      const auto rows =
          static_cast<double>(round_up(ceil_div(table->rows, shards), table->row_multiple));
      own = rows * static_cast<double>(table->width);
      if (table->is_head) {
        held.head_rows = rows;
        held.head_width = static_cast<double>(table->width);
      }
      if (module.parameters == 0 && held.table > 0) {  // a tied head, beside its embedding
        held.tied = stages.count() > 1 ? own : 0;
        continue;
      }
      held.table = std::max(held.table, own);
    }
    held.all += own;
    held.state += own * state_tensors_of(module, model, rule, held.records);
    if (place.kind == nn::Place::layer) {
      held.layer = std::max(held.layer, blocks[{place.stack, place.index}] += own);
    }
  }
  return held;
}

int zero_stage_of(const RunOptions& run) {
  return run.layout.shards() > 1 ? run.optimizer.zero_stage : 0;
}

// Of the largest bucket of gradients.
double bucket_bytes(const RankParameters& held, const RunOptions& run,
                    const EstimateOptions& options) {
  const auto elements = static_cast<double>(run.optimizer.bucket_elements.value_or(
      optim::default_bucket_elements(options.backend, run.layout.replicas(), zero_stage_of(run))));
  return std::max(static_cast<double>(c10::elementSize(run.dtype)), 4.0) *
         std::min(held.all, std::max(held.table, elements));
}

Memory state_memory(const RankParameters& held, const RunOptions& run,
                    const EstimateOptions& options) {
  const auto element = static_cast<double>(c10::elementSize(run.dtype));
  const double wide = std::max(element, 4.0);
  const int stage = zero_stage_of(run);
  const auto from_stage = [&](int least) { return stage >= least ? run.layout.shards() : 1; };
  const int copies = (element < wide ? 1 : 0) + (run.optimizer.ema_decay > 0 ? 1 : 0);
  Memory memory{.weights = element * held.all / from_stage(3),
                .gradients = wide * (held.all + held.tied) / from_stage(2),
                .optimizer = wide * (held.state + copies * held.all) / from_stage(1)};

  // ZeRO 3 holds a block and the next. From ZeRO 2 on, a bucket is filled while two are in flight,
  // or over Gloo one, in two buffers.
  const double block = std::max(held.layer, held.table);
  memory.weights += stage == 3 ? element * (block + held.layer) : 0;
  memory.gradients +=
      stage >= 2 ? 3 * (stage == 3 ? wide * block : bucket_bytes(held, run, options)) : 0;
  return memory;
}

// For one sample. The logits have gone when a block's backward runs. While they are there, the head
// has two rows for each token, in fp32 or better.
double working_bytes(const RankParameters& held, const nn::Costs& costs, const RunOptions& run,
                     int64_t tokens) {
  const auto element = static_cast<double>(c10::elementSize(run.dtype));
  const double local = static_cast<double>(tokens) / run.layout.mesh.ring / run.layout.mesh.ulysses;
  const double logits = element * local * held.head_rows;
  return std::max(held.layer > 0 ? costs.working_bytes() - logits : 0,
                  2 * std::max(element, 4.0) * local * held.head_width);
}

// Adds a pipeline rank's matrices to `work`, and returns the bytes that their update needs.
double add_matrix_work(const RankParameters& held, const optim::MatrixRule& rule,
                       const RunOptions& run, MatrixWork& work) {
  const at::ScalarType type = rule.matrix_type(run.dtype);
  const int tensor = run.layout.mesh.tensor;
  std::vector<double> rounds;  // the elements of each, on all ranks
  double largest = 0;
  for (const auto& batches : optim::assign_matrices(
           rule, held.records, type, static_cast<int>(run.layout.replicas()) * tensor)) {
    rounds.resize(std::max(rounds.size(), batches.size()));
    double flops = 0;
    for (size_t round = 0; const optim::MatrixBatch& batch : batches) {
      work.matrices += batch.count;
      flops += static_cast<double>(batch.count) * rule.flops(batch.rows, batch.columns, type);
      rounds[round++] += static_cast<double>(batch.elements());
      largest = std::max(largest, static_cast<double>(batch.elements()));
    }
    work.flops += flops;
    work.busiest_flops = std::max(work.busiest_flops, flops);
  }
  // A rank has its parts of four rounds at a time. The owner of a batch has about four tensors of
  // that size while it works on it, and three more in flight if there are other ranks.
  std::ranges::sort(rounds, std::greater());
  rounds.resize(4);
  const auto holders = tensor * (run.optimizer.zero_stage > 0 ? run.layout.shards() : 1);
  const double parts = std::reduce(rounds.begin(), rounds.end()) / static_cast<double>(holders);
  const int batches = run.layout.replicas() * tensor > 1 ? 7 : 4;
  return static_cast<double>(c10::elementSize(type)) * (parts + batches * largest);
}

}  // namespace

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
                 .idle_share = timeline.idle_share};
  for (const auto& stack : model.stacks) {
    std::ranges::transform(found.layers, stages.layers_of(stack.layers, stack.chain),
                           found.layers.begin(), std::plus());
  }
  const auto samples = static_cast<double>(run.layout.micro_batch_size);
  const optim::AdamWRule adam;
  const optim::UpdateRule& rule = options.rule != nullptr ? *options.rule : adam;
  for (int rank = 0; rank < request.ranks; ++rank) {
    const RankParameters held = parameters_of(model, stages, run.layout.mesh, rule, rank);
    Memory& memory = found.memory.emplace_back(state_memory(held, run, options));
    memory.activations = samples * timeline.peak_memory[rank];
    memory.working = samples * working_bytes(held, costs, run, model.sequences * model.tokens);
    // The activations have gone when Gloo receives all parts of the last bucket, and when whole
    // matrices are updated.
    if (zero_stage_of(run) == 1 && options.backend == "gloo") {
      const double parts = bucket_bytes(held, run, options);
      const double sum = parts / static_cast<double>(run.layout.shards());
      memory.working = std::max(memory.working, parts + sum - memory.activations);
    }
    if (const auto* whole = dynamic_cast<const optim::MatrixRule*>(&rule)) {
      const double bytes = add_matrix_work(held, *whole, run, found.matrix_work);
      memory.working = std::max(memory.working, bytes - memory.activations);
    }
  }
  return found;
}

}  // namespace vitpar::train
