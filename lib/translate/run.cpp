// Gives each setting of a run its place in the library's own structs.

#include "vitpar/translate/run.h"

#include <cmath>
#include <map>

namespace vitpar::train {
namespace {

// In the order of `optim::Decay`.
constexpr std::array<std::string_view, 6> kDecayNames{
    "constant", "linear", "cosine", "inverse-square-root", "exponential", "WSD"};
// In the order of `optim::WsdDecay`.
constexpr std::array<std::string_view, 4> kWsdDecayNames{"exponential", "linear", "cosine",
                                                         "minus_sqrt"};

Layout layout_of(const config::Settings& s, const config::Resolved& r) {
  const std::map<std::string, nn::Recompute> recomputation{{"", nn::Recompute::none},
                                                           {"selective", nn::Recompute::selective},
                                                           {"full", nn::Recompute::full}};
  return {
      .ranks = static_cast<int>(r.world_size),
      .mesh = {.pipeline = static_cast<int>(s.pipeline_model_parallel_size),
               .ring = static_cast<int>(r.ring_size),
               .ulysses = static_cast<int>(s.ulysses_size),
               .tensor = static_cast<int>(s.tensor_model_parallel_size),
               .sequence_parallel = s.sequence_parallel,
               .shard = r.zero_stage > 0 ? static_cast<int>(s.mics_shard_size.value_or(0)) : 0,
               .zero_stage = r.zero_stage,
               .vocabulary_parallel = r.vocabulary != schedule::Vocabulary::none,
               .expert = static_cast<int>(s.expert_model_parallel_size)},
      .micro_batch_size = r.micro_batch_size,
      .microbatches = r.microbatches,
      .recompute = recomputation.at(s.recompute_granularity.value_or("")),
      .schedule = r.schedule,
      .stages_per_rank = static_cast<int>(r.stages_per_rank),
      .max_pending_backward = std::optional<int>(r.max_pending_backward),
      .vocabulary = r.vocabulary,
      .balances_layers = s.enable_layer_redistribution,
      .last_stage_layers = s.enable_layer_redistribution ? s.final_stage_num_layers : std::nullopt,
      .timed_steps = {s.zero_bubble_pipeline_timers_start_iter,
                      s.zero_bubble_pipeline_timers_end_iter}};
}

}  // namespace

RunOptions run_options(const config::Settings& settings, const config::Resolved& resolved) {
  const config::Settings& s = settings;
  const optim::LossScaleOptions scale{.initial = s.loss_scale.value_or(s.initial_loss_scale),
                                      .dynamic = !s.loss_scale,
                                      .minimum = s.min_loss_scale,
                                      .window = s.loss_scale_window,
                                      .hysteresis = s.hysteresis};
  return {.layout = layout_of(s, resolved),
          .batches = {.size = resolved.global_batch_size,
                      .iterations = resolved.train_iters,
                      .skipped = s.iterations_to_skip,
                      .evaluated = s.eval_iters < 0 ? std::nullopt : std::optional(s.eval_iters),
                      .max_bad_samples = s.max_bad_samples,
                      .workers = std::optional<int>(s.num_workers),
                      .schedule = resolved.batches},
          .optimizer = {.weight_decay = s.weight_decay,
                        .clip = s.clip_grad,
                        .bucket_elements = s.ddp_bucket_size,
                        .zero_stage = resolved.zero_stage,
                        .loss_scale = s.fp16 ? std::optional(scale) : std::nullopt,
                        .ema_decay = s.ema_decay.value_or(0),
                        .frozen = s.skip_train},
          .dtype = compute_type(s),
          .seed = static_cast<uint64_t>(s.seed),
          .deterministic = s.deterministic_mode,
          .log_interval = s.log_interval,
          .logs_each_expert = s.moe_per_layer_logging};
}

optim::LrSchedule lr_schedule(const config::Settings& settings, const config::Resolved& resolved) {
  return {
      .lr = settings.lr.value_or(0),
      .min_lr = settings.min_lr,
      .decay = static_cast<optim::Decay>(std::ranges::find(kDecayNames, settings.lr_decay_style) -
                                         kDecayNames.begin()),
      .warmup = resolved.lr_warmup_samples,
      .decay_end = resolved.lr_decay_samples,
      .initial_lr = settings.lr_warmup_init,
      .neox_iteration = settings.lr_rules == "neox" ? resolved.global_batch_size : 0,
      .wsd_length = resolved.lr_wsd_decay_samples,
      .wsd_decay = static_cast<optim::WsdDecay>(
          std::ranges::find(kWsdDecayNames, settings.lr_wsd_decay_style) - kWsdDecayNames.begin())};
}

std::string name_of(optim::Decay decay) {
  return std::string(kDecayNames.at(static_cast<size_t>(decay)));
}

std::string name_of(optim::WsdDecay decay) {
  return std::string(kWsdDecayNames.at(static_cast<size_t>(decay)));
}

at::ScalarType compute_type(const config::Settings& settings) {
  if (settings.bf16 || settings.fp16) {
    return settings.bf16 ? at::kBFloat16 : at::kHalf;
  }
  return settings.fp64 ? at::kDouble : at::kFloat;
}

dist::JobOptions job_options(const config::Settings& settings) {
  const auto milliseconds = std::llround(std::ceil(settings.distributed_timeout_minutes * 60'000));
  return {.master_addr = settings.master_addr,
          .master_port = std::optional<int>(settings.master_port),
          .timeout = std::chrono::milliseconds(milliseconds)};
}

dist::WorldOptions world_options(const config::Settings& settings) {
  dist::WorldOptions options;
  if (settings.device != "auto") {
    options.device = at::Device(settings.device);
  }
  if (settings.distributed_backend) {
    options.transport =
        settings.distributed_backend == "nccl" ? dist::Transport::nccl : dist::Transport::gloo;
  }
  return options;
}

}  // namespace vitpar::train
