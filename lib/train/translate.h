#pragma once

// From the settings to the library's own small structs. The settings have passed `resolve`.

#include <chrono>
#include <cmath>
#include <map>
#include <string>

#include "../checkpoint/fit_settings.h"
#include "vitpar/config/resolve.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"
#include "vitpar/models/costs.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"
#include "vitpar/pipeline/plan.h"
#include "vitpar/train/task.h"

namespace vitpar::train {

template <typename Value>
using Choices = std::map<std::string, Value>;

inline dist::JobOptions job_options(const config::Settings& settings) {
  const auto milliseconds = std::llround(std::ceil(settings.distributed_timeout_minutes * 60'000));
  return {.master_addr = settings.master_addr,
          .master_port = std::optional<int>(settings.master_port),
          .timeout = std::chrono::milliseconds(milliseconds)};
}

inline dist::WorldOptions world_options(const config::Settings& settings) {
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

inline dist::MeshShape mesh_shape(const config::Settings& settings,
                                  const config::Resolved& resolved) {
  return {
      .pipeline = static_cast<int>(settings.pipeline_model_parallel_size),
      .ring = static_cast<int>(resolved.ring_size),
      .ulysses = static_cast<int>(settings.ulysses_size),
      .tensor = static_cast<int>(settings.tensor_model_parallel_size),
      .sequence_parallel = settings.sequence_parallel,
      .shard = resolved.zero_stage > 0 ? static_cast<int>(settings.mics_shard_size.value_or(0)) : 0,
      .zero_stage = resolved.zero_stage,
      .vocabulary_parallel = resolved.vocabulary != schedule::Vocabulary::none};
}

inline at::ScalarType compute_type(const config::Settings& settings) {
  if (settings.bf16 || settings.fp16) {
    return settings.bf16 ? at::kBFloat16 : at::kHalf;
  }
  return settings.fp64 ? at::kDouble : at::kFloat;
}

inline nn::Scope model_scope(const config::Settings& settings, const dist::Mesh& mesh) {
  return {.mesh = mesh,
          .seed = static_cast<uint64_t>(settings.seed),
          .dtype = compute_type(settings),
          .shard_weights = settings.zero_stage == 3};
}

inline nn::TransformerOptions transformer_options(const config::Settings& settings,
                                                  const config::Resolved& resolved) {
  const Choices<nn::Activation> activations{{"gelu", nn::Activation::gelu},
                                            {"gelu-tanh", nn::Activation::gelu_tanh},
                                            {"relu", nn::Activation::relu}};
  const Choices<nn::Positions> positions{{"learned_absolute", nn::Positions::learned},
                                         {"sinusoidal", nn::Positions::sinusoidal},
                                         {"rope", nn::Positions::rotary}};
  const Choices<nn::Recompute> recomputation{{"", nn::Recompute::none},
                                             {"selective", nn::Recompute::selective},
                                             {"full", nn::Recompute::full}};
  const bool rms = settings.normalization == "RMSNorm";
  return {
      .layers = settings.num_layers.value_or(0),
      .hidden = settings.hidden_size.value_or(0),
      .heads = settings.num_attention_heads.value_or(0),
      .query_groups = resolved.num_query_groups,
      .ffn_hidden = resolved.ffn_hidden_size,
      .activation = settings.swiglu ? nn::Activation::swiglu : activations.at(settings.activation),
      .norm = {.kind = rms ? nn::Normalization::rms : nn::Normalization::layer,
               .epsilon = settings.norm_epsilon,
               .bias = !settings.disable_bias_norm},
      .attention_bias = !settings.disable_bias_linear && !settings.disable_bias_attention,
      .mlp_bias = !settings.disable_bias_linear && !settings.disable_bias_mlp,
      .parallel_residual = settings.parallel_residual,
      .positions = positions.at(settings.position_embedding_type),
      .rotary_percent = settings.rotary_percent,
      .rotary_base = settings.rotary_base,
      .embedding_dropout = resolved.embedding_dropout,
      .hidden_dropout = settings.hidden_dropout,
      .attention_dropout = settings.attention_dropout,
      .init_std = settings.init_method_std,
      .output_init_std = settings.output_init_std,
      .recompute = recomputation.at(settings.recompute_granularity.value_or(""))};
}

// From here to `schedule_request`, the settings hold the data's sizes, as `Input::settings` do.
inline models::GptOptions gpt_options(const config::Settings& settings,
                                      const config::Resolved& resolved) {
  return {.transformer = transformer_options(settings, resolved),
          .vocab_size = settings.vocab_size.value_or(0),
          .max_positions = resolved.max_position_embeddings,
          .tied = !settings.untie_embeddings_and_output_weights,
          .vocab_row_multiple = settings.make_vocab_size_divisible_by,
          .label_smoothing = settings.label_smoothing};
}

inline models::VitOptions vit_options(const config::Settings& settings,
                                      const config::Resolved& resolved) {
  models::VitOptions options{
      .transformer = transformer_options(settings, resolved),
      .patches = 1,
      .patch_elements = settings.num_channels.value_or(0),
      .classes = settings.num_classes.value_or(0),
      .pooling = settings.pooling == "cls" ? models::Pooling::class_token : models::Pooling::mean,
      .tanh_head = settings.head_type == "tanh",
      .label_smoothing = settings.label_smoothing};
  for (const auto& side : {settings.img_d, settings.img_h, settings.img_w}) {
    options.patches *= side ? *side / settings.patch_dim : 1;
    options.patch_elements *= side ? settings.patch_dim : 1;
    require(std::max(options.patches, options.patch_elements) <= INT32_MAX,
            "the images are too large: the patches, and the values in each, may be at most ",
            INT32_MAX);
  }
  return options;
}

inline models::Costs model_costs(const config::Settings& settings,
                                 const config::Resolved& resolved) {
  const models::Sharing sharing{compute_type(settings), mesh_shape(settings, resolved)};
  return settings.program == config::Program::gpt
             ? models::costs_of(gpt_options(settings, resolved), settings.seq_length.value_or(0),
                                sharing)
             : models::costs_of(vit_options(settings, resolved), sharing);
}

inline nn::Stages model_stages(const config::Settings& settings, const config::Resolved& resolved,
                               const models::Costs& costs) {
  const auto ranks = schedule::placement(resolved.schedule,
                                         static_cast<int>(settings.pipeline_model_parallel_size),
                                         static_cast<int>(resolved.stages_per_rank));
  const bool spread = resolved.vocabulary != schedule::Vocabulary::none;
  schedule::LayerBalance balance;
  if (settings.enable_layer_redistribution && settings.final_stage_num_layers) {
    balance.last_layers = settings.final_stage_num_layers;
  } else if (settings.enable_layer_redistribution && !spread) {
    balance = costs.balance();
  }
  return {ranks, schedule::distribute_layers(costs.layers, ranks, balance), spread};
}

inline schedule::Request schedule_request(const config::Settings& settings,
                                          const config::Resolved& resolved) {
  const auto costs = model_costs(settings, resolved);
  schedule::Request request{.ranks = static_cast<int>(settings.pipeline_model_parallel_size),
                            .microbatches = static_cast<int>(resolved.microbatches),
                            .chunks = static_cast<int>(resolved.stages_per_rank),
                            .vocabulary = resolved.vocabulary};
  request.costs = costs.by_stage(model_stages(settings, resolved, costs).layers, request.vocabulary,
                                 request.ranks);
  request.memory_limit = default_memory_limit(resolved.schedule, request,
                                              std::optional<int>(resolved.max_pending_backward));
  return request;
}

inline pipeline::PlanOptions plan_options(const config::Settings& settings,
                                          const config::Resolved& resolved, const Task& task) {
  const int64_t elements = resolved.micro_batch_size * task.layout().residual().size() *
                           settings.hidden_size.value_or(0);
  return {
      .kind = resolved.schedule,
      .request = schedule_request(settings, resolved),
      .timed_steps = {settings.zero_bubble_pipeline_timers_start_iter,
                      settings.zero_bubble_pipeline_timers_end_iter},
      .message_bytes = elements * static_cast<int64_t>(c10::elementSize(compute_type(settings)))};
}

// Null if the settings name none.
inline std::shared_ptr<const data::Tokenizer> open_tokenizer(const config::Settings& settings) {
  if (!settings.tokenizer_type) {
    return nullptr;
  }
  return data::Tokenizer::open({*settings.tokenizer_type, settings.vocab_file.value_or(""),
                                settings.merge_file.value_or(""),
                                settings.tokenizer_model.value_or("")});
}

inline data::TokenOptions token_options(const config::Settings& settings,
                                        const config::Resolved& resolved) {
  const auto evaluated = settings.eval_iters < 0
                             ? std::nullopt
                             : std::optional(settings.eval_iters * resolved.global_batch_size);
  return {
      .paths = settings.data_path,
      .split = settings.split,
      .split_paths = {settings.train_data_path, settings.valid_data_path, settings.test_data_path},
      .seq_length = settings.seq_length.value_or(0),
      .seed = static_cast<uint64_t>(settings.seed),
      .samples = {settings.skip_train ? 0 : resolved.train_samples, evaluated, evaluated},
      .planned_samples = resolved.planned_samples,
      .tokenizer = open_tokenizer(settings),
      .vocab_size = settings.vocab_size,
      .cache_path = settings.data_cache_path.value_or(""),
      .mock = settings.mock_data};
}

inline data::ImageOptions image_options(const config::Settings& settings,
                                        at::Device device = at::kCPU) {
  const Choices<data::Augment> augments{{"none", data::Augment::none},
                                        {"crop-flip", data::Augment::crop_flip},
                                        {"full", data::Augment::full}};
  return {.folder = settings.data_path.empty() ? "" : settings.data_path.front(),
          .mock = settings.mock_data,
          .shapes = settings.shapes_data,
          .height = settings.img_h,
          .width = settings.img_w,
          .depth = settings.img_d,
          .channels = settings.num_channels,
          .classes = settings.num_classes,
          .mean = settings.data_mean,
          .stddev = settings.data_std,
          .patch_size = settings.patch_dim,
          .seed = static_cast<uint64_t>(settings.seed),
          .augment = augments.at(settings.augment),
          .pinned = !device.is_cpu(),
          .fit = checkpoint::fit_of(settings),
          .upright = settings.img_orientation == "exif",
          .over_white = settings.img_alpha == "white"};
}

inline optim::AdamWOptions adamw_options(const config::Settings& settings,
                                         const config::Resolved& resolved,
                                         bool overlap_weight_gather) {
  const optim::LossScaleOptions scale{
      .initial = settings.loss_scale.value_or(settings.initial_loss_scale),
      .dynamic = !settings.loss_scale,
      .minimum = settings.min_loss_scale,
      .window = settings.loss_scale_window,
      .hysteresis = settings.hysteresis};
  return {.beta1 = settings.adam_beta1,
          .beta2 = settings.adam_beta2,
          .epsilon = settings.adam_eps,
          .weight_decay = settings.weight_decay,
          .clip = settings.clip_grad,
          .bucket_elements = settings.ddp_bucket_size,
          .zero_stage = resolved.zero_stage,
          .loss_scale = settings.fp16 ? std::optional(scale) : std::nullopt,
          .overlap_weight_gather = overlap_weight_gather};
}

inline const Choices<optim::Decay> kDecays{
    {"constant", optim::Decay::constant},
    {"linear", optim::Decay::linear},
    {"cosine", optim::Decay::cosine},
    {"inverse-square-root", optim::Decay::inverse_square_root},
    {"exponential", optim::Decay::exponential}};

// In samples.
inline optim::LrSchedule lr_schedule(const config::Settings& settings,
                                     const config::Resolved& resolved) {
  return {.lr = settings.lr.value_or(0),
          .min_lr = settings.min_lr,
          .decay = kDecays.at(settings.lr_decay_style),
          .warmup = resolved.lr_warmup_samples,
          .decay_end = resolved.lr_decay_samples,
          .initial_lr = settings.lr_warmup_init,
          .neox_iteration = settings.lr_rules == "neox" ? resolved.global_batch_size : 0};
}

}  // namespace vitpar::train
