// Derives the values that follow from the settings and the world size, and runs the rules on them.

#include "vitpar/config/resolve.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>

#include "checks.h"
#include "lengths.h"
#include "rule.h"
#include "schema.h"
#include "vitpar/core/error.h"
#include "vitpar/core/span.h"

namespace vitpar::config {
namespace {

// `parse` has checked flags already, but settings can also be made in code.
void require_valid_values(const Settings& settings) {
  std::vector<std::string> problems;
  for (const Option& option : options_of(settings)) {
    collect_problem(problems, [&] {
      require(option.is_for(settings.program) || option.has_default_value(settings), "--",
              option.name, " is not a setting of ", info_of(settings).name);
      if (!option.has_default_value(settings)) {
        option.validate(settings);
      }
    });
  }
  throw_if_any(problems);
}

std::vector<Rule> all_rules(bool with_layout = true) {
  std::vector<Rule> rules(run_rules().begin(), run_rules().end());
  rules.insert(rules.end(), schedule_rules().begin(), schedule_rules().end());
  rules.insert(rules.end(), model_rules().begin(), model_rules().end());
  std::ranges::copy(expert_rules(), std::back_inserter(rules));
  std::ranges::copy(task_rules(), std::back_inserter(rules));
  if (with_layout) {
    std::ranges::copy(layout_rules(), std::back_inserter(rules));
  }
  return rules;
}

void derive_layout(const Settings& s, Resolved& r) {
  r.ring_size = s.context_parallel_size.value_or(s.ring_size);
  // If the degrees do not divide the world, a rule reports it.
  const int64_t replica = ranks_per_replica(s, r);
  r.data_parallel_size = r.world_size % replica == 0 ? r.world_size / replica : 1;
  r.replicas = r.data_parallel_size * r.ring_size * s.ulysses_size;
  r.zero_stage = static_cast<int>(s.zero_stage.value_or(s.use_distributed_optimizer ? 1 : 0));
}

// Evaluation works with batches of any size. Its global batch is only the unit of --eval-iters, so
// the default must not depend on the layout.
void derive_evaluation_batch(const Settings& s, Resolved& r) {
  constexpr int64_t kSamples = 8, kMostTokens = 8192;
  const int64_t scheduled = largest_scheduled_batch(s);
  r.global_batch_size = s.global_batch_size.value_or(scheduled > 0 ? scheduled : kSamples);
  r.batches = batch_schedule(s, r.global_batch_size);
  r.micro_batch_size = s.micro_batch_size.value_or(
      std::clamp<int64_t>(kMostTokens / s.seq_length.value_or(1), 1, kSamples));
  r.microbatches = s.pipeline_model_parallel_size;
}

constexpr int64_t kMostSftTokens = 4096;  // in a default microbatch, unless one sample has more

// Returns the largest divisor of `value` up to `limit`, and at least 1.
int64_t largest_divisor(int64_t value, int64_t limit) {
  int64_t divisor = std::max<int64_t>(std::min(value, limit), 1);
  while (value % divisor != 0) {
    --divisor;
  }
  return divisor;
}

void derive_batch(const Settings& s, Resolved& r) {
  const int64_t steps = s.gradient_accumulation_steps.value_or(1);
  // Capped so that the product cannot overflow; a rule reports one that large.
  const int64_t chosen = std::min(s.micro_batch_size.value_or(0) * steps, kLargestSize + 1);
  r.global_batch_size = s.step_batch_size_schedule.empty()
                            ? s.global_batch_size.value_or(chosen * r.data_parallel_size)
                            : largest_scheduled_batch(s);
  r.batches = batch_schedule(s, r.global_batch_size, r.standing);
  const int64_t per_rank = r.global_batch_size / r.data_parallel_size;
  r.micro_batch_size = s.micro_batch_size.value_or(per_rank / steps);
  // A size that the user has not chosen adapts, to suit every batch that is still to come.
  if (option_named("micro-batch-size").is_from_preset(s) ||
      (!s.micro_batch_size && !s.gradient_accumulation_steps)) {
    r.micro_batch_size = std::gcd(r.micro_batch_size, common_batch(r) / r.data_parallel_size);
  }
  // A published model is large, and a whole batch of its long samples would not fit in memory.
  if (s.sft && !s.micro_batch_size && !s.gradient_accumulation_steps) {
    r.micro_batch_size =
        largest_divisor(r.micro_batch_size, kMostSftTokens / s.seq_length.value_or(1));
  }
  const bool is_by_steps = !s.micro_batch_size && (s.gradient_accumulation_steps || per_rank == 0);
  r.microbatches = is_by_steps ? steps : per_rank / r.micro_batch_size;
}

void derive_pipeline(const Settings& s, Resolved& r) {
  const int64_t ranks = s.pipeline_model_parallel_size;
  if (ranks == 1) {
    return;
  }
  r.schedule = schedule::kind_named(s.pipeline_schedule.value_or(implied_schedule(s)));
  r.stages_per_rank = std::ssize(schedule::placement(r.schedule, 1));
  if (const auto layers = s.num_layers_per_virtual_pipeline_stage;
      layers && r.schedule == schedule::Kind::interleaved) {
    r.stages_per_rank = ceil_div(chained_layers(s), ranks * *layers);
  }
  r.max_pending_backward = pending_backward(s);
  if (s.enable_vocab_parallel && s.use_interlaced_schedule) {
    r.vocabulary = schedule::Vocabulary::interlaced;
  } else if (s.enable_vocab_parallel) {
    r.vocabulary = s.disable_backward_fusion ? schedule::Vocabulary::two_barriers
                                             : schedule::Vocabulary::one_barrier;
  }
}

void derive_model(const Settings& s, Resolved& r) {
  const int64_t hidden = s.hidden_size.value_or(0);
  const int64_t gated = std::max<int64_t>(64, 8 * hidden / 3 / 64 * 64);
  r.ffn_hidden_size = s.ffn_hidden_size.value_or(s.swiglu ? gated : 4 * hidden);
  r.num_query_groups =
      s.num_query_groups.value_or(s.group_query_attention ? 1 : s.num_attention_heads.value_or(0));
  r.max_position_embeddings = s.max_position_embeddings.value_or(s.seq_length.value_or(0));
  r.embedding_dropout = s.embedding_dropout.value_or(s.hidden_dropout);
}

}  // namespace

int64_t common_batch(const Resolved& r) {
  int64_t common = r.global_batch_size;
  for (const auto& stretch : r.batches.stretches()) {
    common = std::gcd(common, stretch.size);
  }
  return common;
}

Resolved derive(const Settings& settings, int world_size, const Standing& standing) {
  Resolved resolved{.world_size = world_size, .standing = standing};
  derive_layout(settings, resolved);
  (settings.skip_train ? derive_evaluation_batch : derive_batch)(settings, resolved);
  derive_pipeline(settings, resolved);
  derive_model(settings, resolved);
  derive_lengths(settings, resolved);

  if (const auto origin = settings.origins.find("min-lr");
      origin != settings.origins.end() && origin->second.kind == Origin::adapted_preset) {
    resolved.notes.push_back(
        fmt::format("the preset's --min-lr is above --lr; it is cut to {:g}", settings.min_lr));
  }
  std::ranges::move(idle_settings(settings, resolved), std::back_inserter(resolved.notes));
  return resolved;
}

Settings pinned(Settings settings, const Resolved& resolved) {
  const auto pin = [&]<typename T>(const char* name, std::optional<T>& option, T value) {
    if (!option && (value > 0 || std::is_floating_point_v<T>)) {
      option = value;
      settings.origins[name] = {Origin::derived};
    }
  };
  pin("ffn-hidden-size", settings.ffn_hidden_size, resolved.ffn_hidden_size);
  pin("num-query-groups", settings.num_query_groups, resolved.num_query_groups);
  pin("max-position-embeddings", settings.max_position_embeddings,
      resolved.max_position_embeddings);
  if (settings.step_batch_size_schedule.empty()) {
    pin("global-batch-size", settings.global_batch_size, resolved.global_batch_size);
  }
  pin("embedding-dropout", settings.embedding_dropout, resolved.embedding_dropout);
  if (option_named("micro-batch-size").is_from_preset(settings)) {
    settings.micro_batch_size = resolved.micro_batch_size;
  }
  if (settings.lr_warmup_iters && resolved.global_batch_size > 0) {
    settings.lr_warmup_iters = batch_schedule(settings, resolved.global_batch_size)
                                   .iterations_within(resolved.lr_warmup_samples);
  } else if (settings.lr_warmup_samples) {
    settings.lr_warmup_samples = resolved.lr_warmup_samples;
  }
  return settings;
}

std::vector<Violation> check(const Settings& settings, int world_size, const Standing& standing) {
  require(world_size >= 1, "a job needs at least one rank, not ", world_size);
  require_valid_values(settings);
  const Resolved resolved = derive(settings, world_size, standing);
  std::vector<Violation> violations;
  for (const Rule& rule : all_rules(!settings.awaits_layout())) {
    Check found{settings, resolved, {}};
    rule.apply(found);
    for (const std::string& message : found.problems) {
      violations.push_back({rule.name, message});
    }
  }
  return violations;
}

std::vector<std::string_view> rule_names() {
  std::vector<std::string_view> names;
  std::ranges::transform(all_rules(), std::back_inserter(names), &Rule::name);
  return names;
}

int64_t least_world_size(const Settings& settings) {
  return ranks_per_replica(settings, derive(settings, 1));
}

Resolved resolve(const Settings& settings, int world_size, const Standing& standing) {
  std::vector<std::string> problems;
  std::ranges::transform(check(settings, world_size, standing), std::back_inserter(problems),
                         &Violation::message);
  throw_if_any(problems);
  return derive(settings, world_size, standing);
}

}  // namespace vitpar::config
