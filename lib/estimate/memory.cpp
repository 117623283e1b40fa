// Adds up a rank's weights, state, activations and working memory.

#include "memory.h"

#include <numeric>

#include "vitpar/optim/matrix_rule.h"

namespace vitpar::train {
namespace {

Memory state_memory(const RankParameters& held, const RunOptions& run) {
  const auto element = static_cast<double>(c10::elementSize(run.dtype));
  const double wide = std::max(element, 4.0);
  const int stage = zero_stage_of(run.layout);
  const auto from_stage = [&](int least) { return stage >= least ? run.layout.shards() : 1; };
  const int copies = (element < wide ? 1 : 0) + (run.optimizer.ema_decay > 0 ? 1 : 0);
  Memory memory{.weights = element * held.all / from_stage(3)};
  if (!run.optimizer.frozen) {
    memory.gradients = wide * (held.all + held.tied) / from_stage(2);
    memory.optimizer = wide * (held.state + copies * held.all) / from_stage(1);
  }
  // ZeRO 3 holds a block and the next.
  memory.weights += stage == 3 ? element * (std::max(held.layer, held.table) + held.layer) : 0;
  return memory;
}

// From ZeRO 2 on, a bucket is filled while two are in flight, or over Gloo one, in two buffers.
double reduction_bytes(const RankParameters& held, const RunOptions& run,
                       std::string_view backend) {
  const int stage = zero_stage_of(run.layout);
  const double wide = std::max(static_cast<double>(c10::elementSize(run.dtype)), 4.0);
  if (stage < 2 || run.optimizer.frozen) {
    return 0;
  }
  return 3 *
         (stage == 3 ? wide * std::max(held.layer, held.table) : bucket_bytes(held, run, backend));
}

double local_tokens(const RunOptions& run, int64_t tokens) {
  return static_cast<double>(tokens) / run.layout.mesh.ring / run.layout.mesh.ulysses;
}

// Returns the bytes of one sample's logits.
double logit_bytes(const RankParameters& held, const RunOptions& run, int64_t tokens) {
  return static_cast<double>(c10::elementSize(run.dtype)) * local_tokens(run, tokens) *
         held.head_rows;
}

// For one sample. The logits have gone when a block's backward runs. While they are there, the head
// has two rows for each token, in fp32 or better.
double working_bytes(const RankParameters& held, double block_bytes, const RunOptions& run,
                     int64_t tokens) {
  const auto element = static_cast<double>(c10::elementSize(run.dtype));
  return std::max(held.layer > 0 ? block_bytes - logit_bytes(held, run, tokens) : 0,
                  2 * std::max(element, 4.0) * local_tokens(run, tokens) * held.head_width);
}

// Adds a pipeline rank's matrices to `work`, and returns the bytes that their update needs.
double add_rank_matrices(const std::vector<dist::Record>& records, const optim::MatrixRule& rule,
                         const RunOptions& run, MatrixWork& work) {
  const at::ScalarType type = rule.matrix_type(run.dtype);
  const int tensor = run.layout.mesh.tensor;
  std::vector<double> rounds;  // the elements of each, on all ranks
  double largest = 0;
  for (const auto& batches : optim::assign_matrices(
           rule, records, type, static_cast<int>(run.layout.replicas()) * tensor)) {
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
  const auto holders = tensor * run.layout.shards();
  const double parts = std::reduce(rounds.begin(), rounds.end()) / static_cast<double>(holders);
  const int batches = run.layout.replicas() * tensor > 1 ? 7 : 4;
  return static_cast<double>(c10::elementSize(type)) * (parts + batches * largest);
}

}  // namespace

double bucket_bytes(const RankParameters& held, const RunOptions& run, std::string_view backend) {
  const auto elements =
      static_cast<double>(run.optimizer.bucket_elements.value_or(optim::default_bucket_elements(
          std::string(backend), run.layout.replicas(), zero_stage_of(run.layout))));
  return std::max(static_cast<double>(c10::elementSize(run.dtype)), 4.0) *
         std::min(held.all, std::max(held.table, elements));
}

Memory rank_memory(const RankParameters& held, const nn::Inventory& model, const RunOptions& run,
                   std::string_view backend, double activations, double block_bytes) {
  const auto samples = static_cast<double>(run.layout.micro_batch_size);
  Memory memory = state_memory(held, run);
  double reductions = reduction_bytes(held, run, backend);
  if (held.experts.all > 0) {
    const RunOptions expert_run = among_expert_replicas(run);
    const Memory experts = state_memory(held.of_experts(), expert_run);
    memory.weights += experts.weights;
    memory.gradients += experts.gradients;
    memory.optimizer += experts.optimizer;
    // Both kinds of buckets take turns in the same room.
    reductions = std::max(reductions, reduction_bytes(held.of_experts(), expert_run, backend));
  }
  memory.gradients += reductions;
  const int64_t tokens = model.sequences * model.tokens;
  memory.working = samples * working_bytes(held, block_bytes, run, tokens);
  if (run.optimizer.frozen) {  // an evaluation keeps nothing for a backward pass
    memory.activations = samples * logit_bytes(held, run, tokens);
    return memory;
  }
  memory.activations = samples * activations;
  // A GPU's grouped matmul returns all the experts' gradients before they are added to their sums.
  memory.working +=
      backend == "nccl" ? static_cast<double>(c10::elementSize(run.dtype)) * held.stacked : 0;
  // The activations have gone when Gloo receives all parts of the last bucket.
  if (zero_stage_of(run.layout) == 1 && backend == "gloo") {
    const double parts = bucket_bytes(held, run, backend);
    const double sum = parts / static_cast<double>(run.layout.shards());
    memory.working = std::max(memory.working, parts + sum - memory.activations);
  }
  return memory;
}

MatrixWork add_matrix_work(const ModelParts& parts, const nn::Stages& stages,
                           const optim::UpdateRule& rule, const RunOptions& run,
                           std::vector<Memory>& memory) {
  MatrixWork work;
  const auto* whole = dynamic_cast<const optim::MatrixRule*>(&rule);
  if (whole == nullptr || run.optimizer.frozen) {
    return work;
  }
  std::vector<std::vector<dist::Record>> records(memory.size());
  for (size_t part = 0; const int stage : parts.place(stages)) {
    std::ranges::copy(parts.parts()[part++].records,
                      std::back_inserter(records[stages.ranks[stage]]));
  }
  for (size_t rank = 0; Memory& own : memory) {
    // The activations have gone by then.
    const double bytes = add_rank_matrices(records[rank++], *whole, run, work);
    own.working = std::max(own.working, bytes - own.activations);
  }
  return work;
}

}  // namespace vitpar::train
