#include "vitpar/train/estimate.h"

#include "machine.h"
#include "translate.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::train {
namespace {

using Place = models::Module::Place;

// The parameters that one rank of a pipeline rank holds before ZeRO, with the tables' padding.
struct Holding {
  double all = 0;
  double layer = 0;  // of each of its layers
  double table = 0;  // of each of its tables of tokens
  double tied = 0;   // of a table that it uses twice, and sums apart for each use
  int64_t layers = 0;
  bool has_head = false;
};

Holding holding_of(const config::Settings& s, const std::vector<models::Module>& modules,
                   const nn::Stages& stages, int rank) {
  const int64_t tensor = s.tensor_model_parallel_size;
  const bool is_first = stages.ranks.front() == rank;
  const bool is_last = stages.ranks.back() == rank;
  Holding held{.has_head = is_last || stages.vocabulary_parallel};
  for (int stage = 0; stage < stages.count(); ++stage) {
    held.layers += stages.ranks[stage] == rank ? stages.layers[stage] : 0;
  }
  for (const models::Module& module : modules) {
    const double own = module.parameters - module.cut + module.cut / static_cast<double>(tensor);
    if (module.place == Place::each_layer) {
      held.layer += own;
    } else if (!module.is_vocabulary && (module.place == Place::first_stage ? is_first : is_last)) {
      held.all += own;
    }
  }
  held.all += held.layer * static_cast<double>(held.layers);
  const int uses = stages.vocabulary_parallel ? 2 : int{is_first} + int{is_last};
  if (s.vocab_size && uses > 0) {
    const int64_t shards =
        tensor * (stages.vocabulary_parallel ? s.pipeline_model_parallel_size : 1);
    const int64_t rows = round_up(ceil_div(*s.vocab_size, shards), s.make_vocab_size_divisible_by);
    held.table = static_cast<double>(rows) * static_cast<double>(s.hidden_size.value_or(0));
    held.all += held.table * (s.untie_embeddings_and_output_weights ? uses : 1);
    held.tied =
        !s.untie_embeddings_and_output_weights && uses == 2 && stages.count() > 1 ? held.table : 0;
  }
  return held;
}

std::string likely_backend(const config::Settings& s) {
  return s.distributed_backend.value_or(runs_on_cuda(s) ? "nccl" : "gloo");
}

Memory memory_of(const config::Settings& s, const config::Resolved& r, const Holding& held,
                 double activations, double tokens) {
  const auto element = static_cast<double>(c10::elementSize(compute_type(s)));
  const double wide = std::max(element, 4.0);
  const auto shards = static_cast<double>(s.mics_shard_size.value_or(r.replicas));
  const int stage = shards > 1 ? r.zero_stage : 0;
  const auto from_stage = [&](int least) { return stage >= least ? shards : 1; };
  const double block = std::max(held.layers > 0 ? held.layer : 0, held.table);
  const auto bucket_elements = static_cast<double>(s.ddp_bucket_size.value_or(
      optim::default_bucket_elements(likely_backend(s), r.replicas, stage)));
  const double bucket = std::min(held.all, std::max(held.table, bucket_elements));

  Memory memory{.weights = element * held.all / from_stage(3),
                .gradients = wide * (held.all + held.tied) / from_stage(2),
                .optimizer = (element < wide ? 3 : 2) * wide * held.all / from_stage(1),
                .activations = activations * static_cast<double>(r.micro_batch_size)};
  // ZeRO 3 holds a block and the next, and from ZeRO 2 on a bucket is filled while two travel, or
  // over Gloo one in two buffers.
  memory.weights += stage == 3 ? element * (block + (held.layers > 0 ? held.layer : 0)) : 0;
  memory.gradients += stage >= 2 ? 3 * wide * (stage == 3 ? block : bucket) : 0;

  // A layer's backward has the gradients of the MLP's inside and of the residual stream.
  auto plain = s;
  plain.recompute_granularity.reset();
  const auto tensor = static_cast<double>(s.tensor_model_parallel_size);
  const double local = tokens / static_cast<double>(r.ring_size * s.ulysses_size);
  const double gradients = element * local *
                           (static_cast<double>(r.ffn_hidden_size) / tensor +
                            2 * static_cast<double>(s.hidden_size.value_or(0)));
  const double again =
      s.recompute_granularity == "full" ? model_costs(plain, r).layer.held_for_backward : 0;
  const double logits =
      held.has_head ? element * local * held.table / static_cast<double>(s.hidden_size.value_or(1))
                    : 0;
  // The logits have gone by then. While they are there, the head has two rows for each token.
  const double head =
      logits > 0 ? 2 * wide * local * static_cast<double>(s.hidden_size.value_or(0)) : 0;
  memory.working = std::max(held.layers > 0 ? gradients + again - logits : 0, head) *
                   static_cast<double>(r.micro_batch_size);
  return memory;
}

}  // namespace

Estimate estimate(const config::Settings& settings, const config::Resolved& resolved,
                  const schedule::Schedule* planned) {
  const auto costs = model_costs(settings, resolved);
  const auto stages = model_stages(settings, resolved, costs);
  Estimate found{.flops = costs.training_flops() * static_cast<double>(resolved.global_batch_size),
                 .layers = stages.layers};
  if (settings.program == config::Program::gpt) {
    found.tokens = settings.seq_length.value_or(0);
    found.modules = models::modules_of(gpt_options(settings, resolved), found.tokens);
  } else {
    found.tokens = vit_options(settings, resolved).tokens();
    found.modules = models::modules_of(vit_options(settings, resolved));
  }
  for (const models::Module& module : found.modules) {
    found.parameters += module.parameters *
                        static_cast<double>(module.place == Place::each_layer ? costs.layers : 1);
  }

  const auto request = schedule_request(settings, resolved);
  const auto timeline = planned != nullptr
                            ? simulate(*planned, request.costs)
                            : simulate(generate(resolved.schedule, request), request.costs);
  found.idle_share = timeline.idle_share;
  for (int rank = 0; rank < request.ranks; ++rank) {
    found.memory.push_back(
        memory_of(settings, resolved, holding_of(settings, found.modules, stages, rank),
                  timeline.peak_memory[rank], static_cast<double>(found.tokens)));
  }
  return found;
}

}  // namespace vitpar::train
