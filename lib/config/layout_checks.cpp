// The validation rules for the parallel layout: degrees, batch sizes, ZeRO and pipeline schedules.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "checks.h"
#include "rule.h"
#include "vitpar/config/values.h"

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
  const double count = read_number(s.zero_bubble_max_pending_backward).value_or(0);
  const bool is_count = count >= 1 && count <= kLargestSize && count == std::floor(count);
  return is_count ? std::optional(static_cast<int64_t>(count)) : std::nullopt;
}

namespace {

void degrees_divide_the_world(Check& c) {
  const Settings& s = c.settings;
  const int64_t replica = ranks_per_replica(s, c.resolved);
  if (c.resolved.world_size % replica != 0) {
    c.fail(
        "a job of {} rank{} is not a multiple of {} pipeline x {} tensor x {} Ulysses x {} ring "
        "ranks; {}{}",
        c.resolved.world_size, c.resolved.world_size == 1 ? "" : "s",
        s.pipeline_model_parallel_size, s.tensor_model_parallel_size, s.ulysses_size,
        c.resolved.ring_size, nearest_multiples(c.resolved.world_size, replica),
        c.resolved.world_size == 1 ? fmt::format(", which --nproc {} starts", replica) : "");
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
  const int64_t decoder_heads = c.settings.decoder_num_attention_heads;
  if (c.settings.task == "mae" && decoder_heads % c.settings.tensor_model_parallel_size != 0) {
    c.fail("{} does not divide {}; those that do are {}", c.flag("tensor-model-parallel-size"),
           c.flag("decoder-num-attention-heads"), divisors_of(decoder_heads));
  }
}

// A ViT's token count depends on its data, and is checked once the data is open.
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

// Names the largest global batch, or with `size` one of the sizes that it has on the way.
std::string name_batch(const Check& c, std::optional<int64_t> size = {}) {
  const bool has_steps = !c.settings.step_batch_size_schedule.empty();
  if (!has_steps && !size) {
    return c.flag("global-batch-size");
  }
  return fmt::format("the global batch of {} in {}", size.value_or(c.resolved.global_batch_size),
                     c.flag(has_steps ? "step-batch-size-schedule" : "rampup-batch-size"));
}

// Reports the first size still to come that is not a multiple of `step`.
void check_later_batches(Check& c, int64_t step) {
  const Resolved& r = c.resolved;
  const auto& stretches = r.batches.stretches();
  const auto odd = std::ranges::find_if(stretches, [&](auto one) { return one.size % step != 0; });
  if (odd == stretches.end()) {
    return;
  }
  const int64_t ranks = r.data_parallel_size;
  const int64_t common = common_batch(r);
  c.fail("{} is not a multiple of {}{} data-parallel rank{}; {}", name_batch(c, odd->size),
         step > ranks ? fmt::format("{} per microbatch x ", step / ranks) : "", ranks,
         ranks == 1 ? "" : "s",
         common % ranks == 0
             ? fmt::format("give a --micro-batch-size that divides {}", common / ranks)
             : fmt::format("give sizes that are multiples of {}, or use {} data-parallel ranks",
                           step, divisors_of(common)));
}

void ranks_share_the_global_batch(Check& c) {
  const int64_t ranks = c.resolved.data_parallel_size;
  const int64_t global = c.resolved.global_batch_size;
  // The user chose either the microbatch size or the accumulation steps. A preset's size adapts.
  const Option& micro = option_named("micro-batch-size");
  const bool by_micro = micro.is_set(c.settings) && !micro.is_from_preset(c.settings);
  const auto factor =
      by_micro ? c.settings.micro_batch_size : c.settings.gradient_accumulation_steps;
  const char* chosen = by_micro ? "micro-batch-size" : "gradient-accumulation-steps";
  if (const int64_t step = factor.value_or(1) * ranks; global > kLargestSize) {
    c.fail("{} x {} data-parallel ranks is a global batch above {}; give a smaller one",
           c.flag(chosen), ranks, kLargestSize);
  } else if (global % step != 0) {
    // Changing the global batch changes the results, which matters most to a resumed run.
    const bool has_begun = is_from_checkpoint(c.settings, "global-batch-size");
    std::string advice = nearest_multiples(global, step);
    if (global % ranks == 0) {
      const std::string same_run =
          fmt::format("give a --{} that divides {}", chosen, global / ranks);
      advice = has_begun ? same_run : fmt::format("{}, or {}", advice, same_run);
    } else if (has_begun) {
      advice = fmt::format(
          "the run stays the same on {} data-parallel ranks, or with --auto-layout; for another "
          "--global-batch-size, {}",
          divisors_of(global), advice);
    }
    c.fail("{} is not a multiple of {}{} data-parallel rank{}; {}", name_batch(c),
           factor ? c.flag(chosen) + " x " : "", ranks, ranks == 1 ? "" : "s", advice);
  } else if (global > 0) {
    check_later_batches(c, (factor ? c.resolved.micro_batch_size : 1) * ranks);
  }
}

void batch_sizes_agree(Check& c) {
  const Resolved& r = c.resolved;
  const auto steps = c.settings.gradient_accumulation_steps;
  if (steps && r.microbatches != steps &&
      r.micro_batch_size * r.microbatches * r.data_parallel_size == r.global_batch_size &&
      r.global_batch_size > 0) {
    c.fail("{} is not {} x {} x {} data-parallel; give --gradient-accumulation-steps {}{}",
           name_batch(c), c.flag("micro-batch-size"), c.flag("gradient-accumulation-steps"),
           r.data_parallel_size, r.microbatches, c.or_drop("gradient-accumulation-steps"));
  }
}

void schedule_is_of_bounded_size(Check& c) {
  const int64_t stages = c.settings.pipeline_model_parallel_size * c.resolved.stages_per_rank;
  if (c.resolved.microbatches > kMostScheduleForwards / stages) {
    c.fail(
        "{} microbatches in each update are more than the {} that {} stage{} can schedule; raise "
        "--micro-batch-size",
        c.resolved.microbatches, kMostScheduleForwards / stages, stages, stages == 1 ? "" : "s");
  }
}

void shard_groups_divide_the_replicas(Check& c) {
  const auto size = c.settings.mics_shard_size;
  if (size && c.resolved.zero_stage > 0 && c.resolved.replicas % *size != 0) {
    c.fail("{} does not divide the {} data x ring x Ulysses ranks; those that do are {}",
           c.flag("mics-shard-size"), c.resolved.replicas, divisors_of(c.resolved.replicas));
  }
}

// A task of the user's own may have experts that no flag describes. The trainer checks those.
void expert_ranks_divide_the_experts(Check& c) {
  const Settings& s = c.settings;
  const int64_t ranks = s.expert_model_parallel_size;
  const std::string flag = c.flag("expert-model-parallel-size");
  if (s.num_experts == 1 && ranks > 1 && (c.is_gpt() || s.program == Program::vit)) {
    c.fail("{} has no experts to spread; give --num-experts{}", flag,
           c.or_drop("expert-model-parallel-size"));
  } else if (s.num_experts > 1 && s.num_experts % ranks != 0) {
    c.fail("{} does not divide {}; those that do are {}", flag, c.flag("num-experts"),
           divisors_of(s.num_experts));
  } else if (c.resolved.replicas % ranks != 0) {
    c.fail(
        "{} does not divide the {} data x ring x Ulysses rank{}, among which it spreads the "
        "experts; give a divisor of that, or use a multiple of {} ranks in all",
        flag, c.resolved.replicas, c.resolved.replicas == 1 ? "" : "s",
        s.pipeline_model_parallel_size * s.tensor_model_parallel_size *
            std::lcm(ranks, c.resolved.ring_size * s.ulysses_size));
  }
}

void distributed_optimizer_is_sharded(Check& c) {
  if (c.settings.use_distributed_optimizer && c.resolved.zero_stage == 0) {
    c.fail("{} contradicts {}; {}", c.flag("use-distributed-optimizer"), c.flag("zero-stage"),
           c.way_to_keep_one({"use-distributed-optimizer", "zero-stage"}));
  }
}

void one_schedule_is_named(Check& c) {
  const Settings& s = c.settings;
  const std::string asked = s.pipeline_schedule.value_or(implied_schedule(s));
  if (s.zero_bubble_v_schedule && asked != implied_schedule(s)) {
    c.fail("{} means {}, not {}; {}", c.flag("zero-bubble-v-schedule"), implied_schedule(s),
           c.flag("pipeline-schedule"),
           c.way_to_keep_one({"zero-bubble-v-schedule", "pipeline-schedule"}));
  } else if (s.enable_zero_bubble && !schedule::splits_backward(schedule::kind_named(asked))) {
    c.fail("{} contradicts {}, which has no W passes; {}", c.flag("enable-zero-bubble"),
           c.flag("pipeline-schedule"),
           c.way_to_keep_one({"enable-zero-bubble", "pipeline-schedule"}));
  }
}

void layers_fill_the_stages(Check& c) {
  const Settings& s = c.settings;
  const int64_t stages = s.pipeline_model_parallel_size * c.resolved.stages_per_rank;
  if (stages == 1 || !s.num_layers) {
    return;
  }
  const int64_t spare = chained_layers(s) - (stages - 2);
  const std::string layers =
      c.flag("num-layers") + (s.task == "mae" ? " with " + c.flag("decoder-num-layers") : "");
  if (spare < 0) {
    c.fail(
        "{} cannot fill the {} stages of {} on {} pipeline ranks; only the first and the last may "
        "have none, so it needs at least {} layers",
        layers, stages, schedule::name_of(c.resolved.schedule), s.pipeline_model_parallel_size,
        stages - 2);
  } else if (s.enable_layer_redistribution && s.final_stage_num_layers > spare) {
    c.fail("{} leaves too little of {} for {} other stage{}; give at most {}",
           c.flag("final-stage-num-layers"), layers, stages - 1, stages == 2 ? "" : "s", spare);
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

std::span<const Rule> layout_rules() {
  static constexpr std::array kRules{
      VITPAR_RULE(degrees_divide_the_world),
      VITPAR_RULE(tensor_ranks_divide_heads),
      VITPAR_RULE(every_rank_has_a_token),
      VITPAR_TRAINING_RULE(ranks_share_the_global_batch),
      VITPAR_TRAINING_RULE(batch_sizes_agree),
      VITPAR_TRAINING_RULE(schedule_is_of_bounded_size),
      VITPAR_RULE(shard_groups_divide_the_replicas),
      VITPAR_RULE(expert_ranks_divide_the_experts),
      VITPAR_RULE(distributed_optimizer_is_sharded),
      VITPAR_RULE(one_schedule_is_named),
      VITPAR_RULE(layers_fill_the_stages),
      VITPAR_RULE(pending_backward_is_a_count),
      VITPAR_TRAINING_RULE(timers_start_before_they_end),
  };
  return kRules;
}

}  // namespace vitpar::config
