// Finds the settings that the user gave but that have no effect in this run.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "checks.h"
#include "schema.h"
#include "vitpar/config/patterns.h"

namespace vitpar::config {

std::vector<std::string> idle_settings(const Settings& settings, const Resolved& resolved) {
  struct Idle {
    bool applies;
    std::string_view when;
    std::vector<std::string_view> names;
  };
  const Settings& s = settings;
  const bool piped = s.pipeline_model_parallel_size > 1;
  const bool is_fp32 = !s.bf16 && !s.fp16 && !s.fp64;
  const bool is_vit = s.program == Program::vit;
  const bool has_muon = s.optimizer == "muon";
  const bool draws = s.task == "dense" || s.task == "segment" || s.task == "mae";
  const std::string under_schedule = fmt::format("under {}", schedule::name_of(resolved.schedule));
  const std::vector<Idle> table{
      {s.nproc.has_value(), "with --nproc", {"master-addr", "master-port"}},
      {!s.nproc && resolved.world_size == 1, "on one rank", {"master-addr", "master-port"}},
      {resolved.world_size == 1,
       "on one rank",
       {"distributed-backend", "distributed-timeout-minutes", "ddp-bucket-size"}},
      {s.tensor_model_parallel_size == 1, "on one tensor rank", {"sequence-parallel"}},
      {!piped,
       "on one pipeline rank",
       {"pipeline-schedule", "num-layers-per-virtual-pipeline-stage", "enable-layer-redistribution",
        "final-stage-num-layers", "enable-zero-bubble", "zero-bubble-v-schedule",
        "zero-bubble-v-schedule-mem-setup", "zero-bubble-max-pending-backward",
        "zero-bubble-pipeline-timers-start-iter", "zero-bubble-pipeline-timers-end-iter",
        "enable-vocab-parallel", "disable-backward-fusion", "use-interlaced-schedule"}},
      {piped && resolved.schedule != schedule::Kind::interleaved,
       under_schedule,
       {"num-layers-per-virtual-pipeline-stage"}},
      {piped && !schedule::is_planned(resolved.schedule),
       under_schedule,
       {"zero-bubble-max-pending-backward"}},
      {piped && !s.zero_bubble_v_schedule,
       "without --zero-bubble-v-schedule",
       {"zero-bubble-v-schedule-mem-setup"}},
      {piped && !s.enable_layer_redistribution,
       "without --enable-layer-redistribution",
       {"final-stage-num-layers"}},
      {piped && !s.enable_vocab_parallel,
       "without --enable-vocab-parallel",
       {"disable-backward-fusion", "use-interlaced-schedule"}},
      {resolved.vocabulary == schedule::Vocabulary::interlaced,
       "with --use-interlaced-schedule",
       {"disable-backward-fusion"}},
      {resolved.vocabulary != schedule::Vocabulary::none && !s.final_stage_num_layers,
       "with --enable-vocab-parallel, which leaves the stages even",
       {"enable-layer-redistribution"}},
      {resolved.replicas == 1,
       "on one data and sequence rank",
       {"zero-stage", "use-distributed-optimizer"}},
      {resolved.zero_stage == 0, "without ZeRO", {"mics-shard-size"}},
      {!s.fp16,
       "without --fp16",
       {"loss-scale", "initial-loss-scale", "min-loss-scale", "loss-scale-window", "hysteresis"}},
      {s.fp16 && s.loss_scale,
       "with --loss-scale",
       {"initial-loss-scale", "min-loss-scale", "loss-scale-window", "hysteresis"}},
      {s.optimizer != "sgd", "without --optimizer sgd", {"sgd-momentum"}},
      {s.optimizer == "sgd", "with --optimizer sgd", {"adam-beta1", "adam-beta2", "adam-eps"}},
      {!has_muon,
       "without --optimizer muon",
       {"muon-momentum", "muon-nesterov", "muon-scale-mode", "muon-extra-scale-factor",
        "muon-num-ns-steps", "muon-coefficient-type", "muon-fp32-matmul-prec",
        "muon-no-split-qkv"}},
      {has_muon && s.fp64, "with --fp64", {"muon-fp32-matmul-prec"}},
      {!is_fp32, "with --bf16, --fp16 or --fp64", {"tf32"}},
      {is_fp32 && (s.device == "cpu" || s.device == "xpu"), "on this --device", {"tf32"}},
      {s.normalization == "RMSNorm", "with RMSNorm, which has no bias", {"disable-bias-norm"}},
      {!s.disable_bias_linear && !s.disable_bias_attention,
       "where attention has all its biases",
       {"add-qkv-bias"}},
      {s.num_experts == 1,
       "without --num-experts",
       {"moe-router-load-balancing-type", "moe-aux-loss-coeff", "moe-z-loss-coeff",
        "moe-per-layer-logging"}},
      {s.num_experts > 1 && s.skip_train, "with --skip-train", {"moe-per-layer-logging"}},
      {s.num_experts > 1 && s.moe_router_load_balancing_type == "none",
       "with --moe-router-load-balancing-type none",
       {"moe-aux-loss-coeff"}},
      {s.moe_router_score_function == "sigmoid",
       "with a sigmoid router",
       {"moe-router-pre-softmax"}},
      {!has_rope(s), "without rope", {"rotary-percent", "rotary-base"}},
      {s.program == Program::preprocess,
       "in vitpar preprocess",
       {"partitions", "keep-newlines", "lang", "log-interval", "vocab-size"}},
      {s.program == Program::preprocess && !s.append_eod, "without --append-eod", {"eod-id"}},
      {s.mock_data, "with --mock-data", {"data-cache-path"}},
      {s.mock_data || s.shapes_data, "on generated images", {"img-orientation", "img-alpha"}},
      {is_vit && !has_rope(s), "without rope", {"axial-rope-base"}},
      {s.num_layers == 1 && s.drop_path_rate > 0,
       "on one block, since the first is never skipped",
       {"drop-path-rate"}},
      {draws && s.eval_iters == 0, "with --eval-iters 0", {"eval-pictures", "picture-dir"}},
      {draws && s.eval_iters != 0 && s.eval_pictures == 0,
       "with --eval-pictures 0",
       {"picture-dir"}},
      {draws && s.eval_iters != 0 && !s.save && !s.picture_dir && !s.tensorboard_dir,
       "without --picture-dir, --save or --tensorboard-dir",
       {"eval-pictures"}},
      {s.img_resize == "crop", "with --img-resize crop", {"img-resize-to", "img-crop", "img-pad"}},
      {s.img_resize == "none", "with --img-resize none", {"img-resize-to", "img-resample"}},
      {s.tokenizer_type && s.tokenizer_type != "GPT2BPETokenizer",
       "with this --tokenizer-type",
       {"merge-file"}},
      {s.tokenizer_type == "GPT2BPETokenizer" || s.tokenizer_type == "Byte",
       "with this --tokenizer-type",
       {"tokenizer-model"}},
      {s.tokenizer_type == "Byte" || (s.tokenizer_model && s.tokenizer_type != "GPT2BPETokenizer"),
       "with this tokenizer",
       {"vocab-file"}},
      {s.program == Program::gpt && !s.sft,
       "without --sft",
       {"long-rows", "chat-template-kwargs", "chat-date"}},
      {s.sft, "with --sft", {"eod-mask-loss", "data-cache-path"}},
      {s.sft,
       "with --sft, which always keeps rows apart",
       {"reset-attention-mask", "reset-position-ids"}},
      {s.program == Program::gpt && !s.sft && !s.save && !s.eod_mask_loss &&
           !s.reset_attention_mask && !s.reset_position_ids,
       "without --eod-mask-loss, --reset-attention-mask or --reset-position-ids",
       {"eod-id"}},
      {s.skip_train,
       "with --skip-train",
       {"save", "save-interval", "save-interval-mins", "keep-last", "exit-interval",
        "gradient-accumulation-steps", "iterations-to-skip", "rampup-batch-size", "train-epochs"}},
      {s.skip_train,
       "with --skip-train, which scores the average if the checkpoint has one",
       {"ema-decay"}},
      {!s.load,
       "without --load",
       {"override-opt-param-scheduler", "use-checkpoint-opt-param-scheduler"}},
      {!s.save && !s.skip_train, "without --save", {"save-interval-mins"}},
      {!s.load && !s.skip_train, "without --load", {"allow-changed-data"}},
      {s.sample_tokens == 0, "without --sample-tokens", {"sample-prompt"}},
      {s.lr_decay_style == "constant", "with --lr-decay-style constant", {"min-lr"}},
      {s.lr_decay_style == "constant" && !s.lr_warmup_fraction,
       "with --lr-decay-style constant",
       {"lr-decay-iters", "lr-decay-samples"}},
      {s.lr_decay_style != "WSD",
       "without --lr-decay-style WSD",
       {"lr-wsd-decay-style", "lr-wsd-decay-iters", "lr-wsd-decay-samples",
        "lr-wsd-decay-fraction"}},
      {s.eval_iters == 0, "with --eval-iters 0", {"eval-interval"}},
      {!s.search_layouts, "without --search-layouts", {"best-layouts", "layouts-svg"}},
      {!s.is_dry() && !s.auto_layout,
       "without --auto-layout, --search-layouts or --dry-run",
       {"hardware"}},
      {!s.profile,
       "without --profile",
       {"profile-step-start", "profile-step-end", "profile-ranks", "profile-file"}},
      {resolved.world_size == 1, "on one rank", {"log-comms"}},
  };

  std::vector<std::string> lines;
  const auto unusable = unusable_options(s);
  for (const auto& [name, when, way] : unusable) {
    if (option_named(name).is_from_user(settings)) {  // a rule refuses all but the default value
      lines.push_back(fmt::format("--{} has no effect {}", name, when));
    }
  }
  for (const Idle& idle : table) {
    for (const std::string_view name : idle.names) {
      const bool waits = s.awaits_layout() && option_named(name).role.kind == Role::layout;
      if (idle.applies && !waits && option_named(name).is_from_user(settings) &&
          std::ranges::count(unusable, name, &Unusable::name) == 0) {
        lines.push_back(fmt::format("--{} has no effect {}", name, idle.when));
      }
    }
  }
  std::vector<std::string> ignored;
  for (const std::string& name : s.ignored) {
    if (std::ranges::count(ignored, name) == 0) {
      ignored.push_back(name);
    }
  }
  if (!ignored.empty()) {
    lines.push_back(fmt::format("without effect in vitpar: {}", fmt::join(ignored, ", ")));
  }
  return lines;
}

}  // namespace vitpar::config
