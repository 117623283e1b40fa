
#include <charconv>

#include "checks.h"
#include "rule.h"

namespace vitpar::config {

int64_t ranks_per_replica(const Settings& s, const Resolved& r) {
  return s.pipeline_model_parallel_size * s.tensor_model_parallel_size * s.ulysses_size *
         r.ring_size;
}

std::string implied_schedule(const Settings& s) {
  if (s.zero_bubble_v_schedule) {
    const auto& memory = s.zero_bubble_v_schedule_mem_setup;
    return memory == "zb" ? "zb-v" : "v-" + memory;
  }
  if (s.enable_zero_bubble) {
    return "zb-1p";
  }
  return s.num_layers_per_virtual_pipeline_stage ? "interleaved" : "1f1b";
}

std::optional<int64_t> pending_backward(const Settings& s) {
  const auto& text = s.zero_bubble_max_pending_backward;
  int count = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (failure != std::errc() || end != text.data() + text.size() || count < 1) {
    return {};
  }
  return count;
}

namespace {

void degrees_divide_the_world(Check& c) {
  const Settings& s = c.settings;
  const int64_t replica = ranks_per_replica(s, c.resolved);
  if (c.resolved.world_size % replica != 0) {
    c.fail(
        "a job of {} rank{} is not a multiple of {} pipeline x {} tensor x {} Ulysses x {} ring "
        "ranks; {}",
        c.resolved.world_size, c.resolved.world_size == 1 ? "" : "s",
        s.pipeline_model_parallel_size, s.tensor_model_parallel_size, s.ulysses_size,
        c.resolved.ring_size, nearest_multiples(c.resolved.world_size, replica));
  }
}

void tensor_ranks_divide_heads(Check& c) {
  const int64_t groups = c.resolved.num_query_groups;
  if (groups % c.settings.tensor_model_parallel_size != 0) {
    c.fail(
        "{} does not divide the {} {}; those that do are {}. --ulysses-size and --ring-size take "
        "any value",
        c.flag("tensor-model-parallel-size"), groups,
        groups == c.settings.num_attention_heads ? "attention heads" : "query groups",
        divisors_of(groups));
  }
}

// A ViT's tokens may come from its data. `SequenceLayout` checks those when the model is built.
void every_rank_has_a_token(Check& c) {
  const Settings& s = c.settings;
  const int64_t tensor = s.sequence_parallel ? s.tensor_model_parallel_size : 1;
  const int64_t ranks = c.resolved.ring_size * s.ulysses_size * tensor;
  if (s.seq_length && *s.seq_length < ranks) {
    c.fail(
        "{} cannot be spread over {} ring x {} Ulysses x {} sequence-parallel tensor ranks; it "
        "needs at least {} tokens, or a product of at most {}",
        c.flag("seq-length"), c.resolved.ring_size, s.ulysses_size, tensor, ranks, *s.seq_length);
  }
}

void ranks_share_the_global_batch(Check& c) {
  const int64_t ranks = c.resolved.data_parallel_size;
  const int64_t global = c.resolved.global_batch_size;
  const int64_t step = c.settings.micro_batch_size.value_or(1) * ranks;
  if (global % step != 0) {
    c.fail("{} is not a multiple of {}{} data-parallel rank{}; {}", c.flag("global-batch-size"),
           c.settings.micro_batch_size ? c.flag("micro-batch-size") + " x " : "", ranks,
           ranks == 1 ? "" : "s", nearest_multiples(global, step));
  } else if (global > kLargestSize) {
    c.fail("{} x {} data-parallel ranks is a global batch above {}; lower it",
           c.flag("micro-batch-size"), ranks, kLargestSize);
  }
}

void shard_groups_divide_the_replicas(Check& c) {
  const auto size = c.settings.mics_shard_size;
  if (size && c.resolved.zero_stage > 0 && c.resolved.replicas % *size != 0) {
    c.fail("{} does not divide the {} data x ring x Ulysses ranks; those that do are {}",
           c.flag("mics-shard-size"), c.resolved.replicas, divisors_of(c.resolved.replicas));
  }
}

void distributed_optimizer_is_sharded(Check& c) {
  if (c.settings.use_distributed_optimizer && c.resolved.zero_stage == 0) {
    c.fail("--use-distributed-optimizer contradicts {}; give only one", c.flag("zero-stage"));
  }
}

void one_schedule_is_named(Check& c) {
  const Settings& s = c.settings;
  const std::string asked = s.pipeline_schedule.value_or(implied_schedule(s));
  if (s.zero_bubble_v_schedule && asked != implied_schedule(s)) {
    c.fail("--zero-bubble-v-schedule means {}, not {}; give only one", implied_schedule(s),
           c.flag("pipeline-schedule"));
  } else if (s.enable_zero_bubble && !schedule::splits_backward(schedule::kind_named(asked))) {
    c.fail("--enable-zero-bubble contradicts {}, which has no W passes; give only one",
           c.flag("pipeline-schedule"));
  }
}

void layers_fill_the_stages(Check& c) {
  const Settings& s = c.settings;
  const int64_t stages = s.pipeline_model_parallel_size * c.resolved.stages_per_rank;
  if (stages == 1 || !s.num_layers) {
    return;
  }
  const int64_t spare = *s.num_layers - (stages - 2);
  if (spare < 0) {
    c.fail(
        "{} cannot fill the {} stages of {} on {} pipeline ranks; only the first and the last may "
        "have none, so it needs at least {} layers",
        c.flag("num-layers"), stages, schedule::name_of(c.resolved.schedule),
        s.pipeline_model_parallel_size, stages - 2);
  } else if (s.enable_layer_redistribution && s.final_stage_num_layers > spare) {
    c.fail("{} leaves too little of {} for {} other stage{}; give at most {}",
           c.flag("final-stage-num-layers"), c.flag("num-layers"), stages - 1,
           stages == 2 ? "" : "s", spare);
  }
}

void pending_backward_is_a_count(Check& c) {
  if (c.settings.zero_bubble_max_pending_backward != "auto" && !pending_backward(c.settings)) {
    c.fail("{} must be auto or a whole number, at least 1",
           c.flag("zero-bubble-max-pending-backward"));
  }
}

void timers_start_before_they_end(Check& c) {
  const Settings& s = c.settings;
  if (s.zero_bubble_pipeline_timers_start_iter >= s.zero_bubble_pipeline_timers_end_iter) {
    c.fail("{} is not before {}; that leaves no update to time",
           c.flag("zero-bubble-pipeline-timers-start-iter"),
           c.flag("zero-bubble-pipeline-timers-end-iter"));
  }
}

}  // namespace

void check_layout(Check& check) {
  for (const auto rule :
       {degrees_divide_the_world, tensor_ranks_divide_heads, every_rank_has_a_token,
        ranks_share_the_global_batch, shard_groups_divide_the_replicas,
        distributed_optimizer_is_sharded, one_schedule_is_named, layers_fill_the_stages,
        pending_backward_is_a_count, timers_start_before_they_end}) {
    rule(check);
  }
}

}  // namespace vitpar::config
