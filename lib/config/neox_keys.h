#pragma once

// Tables of GPT-NeoX's keys, spelled with dashes. neox.cpp handles those that need computing.

#include <map>
#include <string>
#include <vector>

#include "foreign.h"

namespace vitpar::config::neox {

inline const std::map<std::string, std::string> kOldNames{{"gas", "gradient-accumulation-steps"},
                                                          {"save-interval", "checkpoint-factor"}};

// Maps a key to the option that takes its value unchanged; empty if the two have the same name.
inline const std::map<std::string, std::string> kCopied{
    {"num-layers", ""},
    {"hidden-size", ""},
    {"num-attention-heads", ""},
    {"seq-length", ""},
    {"max-position-embeddings", ""},
    {"make-vocab-size-divisible-by", ""},
    {"init-method-std", ""},
    {"min-lr", ""},
    {"weight-decay", ""},
    {"hidden-dropout", ""},
    {"attention-dropout", ""},
    {"train-iters", ""},
    {"train-epochs", ""},
    {"lr-decay-iters", ""},
    {"lr-decay-style", ""},
    {"eval-interval", ""},
    {"eval-iters", ""},
    {"log-interval", ""},
    {"exit-interval", ""},
    {"seed", ""},
    {"lr", ""},
    {"data-path", ""},
    {"save", ""},
    {"load", ""},
    {"finetune", ""},
    {"tensorboard-dir", ""},
    {"num-workers", ""},
    {"eod-mask-loss", ""},
    {"sequence-parallel", ""},
    {"master-addr", ""},
    {"master-port", ""},
    {"gradient-accumulation-steps", ""},
    {"profile", ""},
    {"profile-step-start", ""},
    {"profile-step-stop", "profile-step-end"},
    {"model-parallel-size", "tensor-model-parallel-size"},
    {"num-kv-heads", "num-query-groups"},
    {"no-weight-tying", "untie-embeddings-and-output-weights"},
    {"gpt-j-residual", "parallel-residual"},
    {"train-batch-size", "global-batch-size"},
    {"train-micro-batch-size-per-gpu", "micro-batch-size"},
    {"gradient-clipping", "clip-grad"},
    {"warmup", "lr-warmup-fraction"},
    {"override-lr-scheduler", "override-opt-param-scheduler"},
    {"use-checkpoint-lr-scheduler", "use-checkpoint-opt-param-scheduler"},
    {"optimizer.params.lr", "lr"},
    {"optimizer.params.eps", "adam-eps"},
    {"zero-optimization.stage", "zero-stage"},
    {"zero-optimization.mics-shard-size", "mics-shard-size"},
    {"fp16.loss-scale-window", "loss-scale-window"},
    {"fp16.hysteresis", "hysteresis"},
    {"fp16.min-loss-scale", "min-loss-scale"}};

inline const std::vector<std::string> kComputed{"pipe-parallel-size",
                                                "norm",
                                                "layernorm-epsilon",
                                                "rms-norm-epsilon",
                                                "pos-emb",
                                                "rotary-pct",
                                                "rotary-emb-base",
                                                "activation",
                                                "bias-gelu-fusion",
                                                "intermediate-size",
                                                "expansion-factor",
                                                "mlp-multiple-of",
                                                "mlp-type",
                                                "sliding-window-width",
                                                "use-bias-in-attn-linear",
                                                "use-bias-in-mlp",
                                                "attention-config",
                                                "init-method",
                                                "output-layer-init-method",
                                                "optimizer.type",
                                                "optimizer.params.betas",
                                                "precision",
                                                "fp16.enabled",
                                                "bf16.enabled",
                                                "fp16.type",
                                                "fp16.loss-scale",
                                                "fp16.initial-scale-power",
                                                "checkpoint-activations",
                                                "checkpoint-factor",
                                                "no-load-optim",
                                                "extra-save-iters",
                                                "keep-last-n-checkpoints",
                                                "tokenizer-type",
                                                "vocab-file",
                                                "merge-file",
                                                "split",
                                                "train-data-paths",
                                                "valid-data-paths",
                                                "test-data-paths",
                                                "train-data-weights",
                                                "valid-data-weights",
                                                "test-data-weights"};

inline const ForeignTable kOtherKeys{
    // Kernels, buffers and communication.
    {"activation-checkpointing. apply-query-key-layer-scaling attention-softmax-in-fp32 "
     "bias-dropout-fusion checkpoint-in-cpu checkpoint-num-layers communication-data-type "
     "contiguous-checkpointing data-impl data-types. deepspeed-activation-checkpointing "
     "fp32-allreduce gradient-predivide-factor layernorm-fusion lazy-mpu-init mmap-warmup "
     "onnx-safe output-layer-parallelism partition-activations pipe-partition-method "
     "prescale-gradients rmsnorm-fusion rope-fusion scaled-masked-softmax-fusion "
     "scaled-upper-triang-masked-softmax-fusion sparse-gradients synchronize-each-layer "
     "use-cpu-initialization use-flashattn-swiglu use-shared-fs zero-optimization.allgather- "
     "zero-optimization.contiguous-gradients zero-optimization.cpu-offload "
     "zero-optimization.mics-hierarchical-params-gather zero-optimization.offload- "
     "zero-optimization.overlap-comm zero-optimization.reduce- "
     "zero-optimization.round-robin-gradients zero-optimization.stage3- "
     "zero-optimization.sub-group-size zero-optimization.zero-"},
    // How checkpoints are stored.
    {"checkpoint. checkpoint-validation-with-forward-pass load-universal no-load-rng "
     "no-save-optim no-save-rng rotary-save-freqs-buffer "
     "zero-optimization.load-from-fp32-weights"},
    // Logs, profiles and hosts.
    {"adlr-autoresume adlr-autoresume-interval char-level-ppl comet- comment comms-logger. "
     "csv-monitor. deepscale deepscale-config deepspeed deepspeed-mpi deepspeed-slurm "
     "detect-nvlink-pairs distributed-backend dump-state exclude flops-profiler. force-multi "
     "git-hash global-num-gpus gradient-noise-scale- hostfile include launcher log-dir "
     "log-grad-norm log-grad-pct-zeros log-gradient-noise-scale log-optimizer-states "
     "log-param-norm memory-profiling memory-profiling-path no-ssh-check num-gpus num-nodes "
     "peak-theoretical-tflops profile-backward steps-per-print tensorboard. use-comet use-wandb "
     "wall-clock-breakdown wandb- wandb."},
    // NeoX reads these nowhere, or only with a key that is refused: z_loss is for reward models.
    {"allow-chopped bf16.bf16 bf16.hysteresis bf16.initial-scale-power bf16.loss-scale "
     "bf16.loss-scale-window bf16.min-loss-scale fp16.fp16 param-sharing-style rpe- "
     "scalenorm-epsilon short-seq-prob use-bias-in-norms weighted-sampler-alpha z-loss"},
    // NeoX reads these when it generates or evaluates, and not when it trains.
    {"eval-results-prefix eval-tasks maximum-tokens num-samples precompute-model-name prompt-end "
     "recompute return-logits sample-input-file sample-output-file temperature text-gen-type "
     "top-k top-p"},
    {"moe-num-experts=1 num-experts=1 moe-expert-parallel-size=1 create-moe-param-group "
     "enable-expert-tensor-parallelism expert-interval moe- use-tutel",
     "other kind of router or expert", "use --num-experts"},
    {"mamba-", "Mamba or linear attention"},
    {"dim-att ffn-dim gmlp- head-size rwkv-", "RWKV or gMLP"},
    {"sparse-attention. sparsity-config.", "sparse attention"},
    {"gpt-j-tied num-unique-layers", "other kind of block"},
    {"use-qk-layernorm", "norm across heads", "--qk-layernorm normalizes each head alone"},
    {"opt-pos-emb-offset=0", "other position encoding"},
    {"te-", "Transformer Engine layers"},
    {"amp. fp16-lm-cross-entropy", "other mix of precisions"},
    {"use-bnb-optimizer", "other optimizer"},
    {"curriculum-learning. data-efficiency. lr-decay-fraction scheduler. checkpoint-scale=linear",
     "other schedule"},
    {"soft-prompt-tuning.", "soft prompts"},
    {"base-shapes-file coord-check mup- save-base-shapes use-mup",
     "maximal update parametrisation"},
    {"pack-impl=packed weight-by-num-documents", "other order of samples"},
    {"test-label-data-paths train-label-data-paths valid-label-data-paths", "token files of labels",
     "--sft takes JSON Lines with input_ids and labels"},
    {"dataset-impl=gpt2 train-impl=normal dpo- fp32-reinforce kl- kto- neg- online-dataserver- "
     "pos-test- pos-train- pos-valid- reinforce- serve-model-weights test-reward-data-paths "
     "train-reward-data-paths valid-reward-data-paths weight-server-port",
     "reinforcement learning"},
    {"compression-training.", "quantization, pruning or TensorRT export"},
    {"s3-", "object storage"},
    {"autotuning. autotuning- elasticity.", "autotuner", "--auto-layout chooses a layout"},
    {"batch-size clip-grad dynamic-loss-scale hysteresis loss-scale loss-scale-window min-scale "
     "optimizer-type padded-vocab-size zero-allgather-bucket-size zero-contiguous-gradients "
     "zero-reduce- zero-stage",
     "", "NeoX derives it from other keys, so set those"}};

// The kinds of attention_config that are refused.
inline const ForeignTable kOtherAttention{
    {"bigbird bslongformer local sparse_fixed sparse_variable", "sparse attention"},
    {"mamba", "Mamba or linear attention"},
    {"amlp gmlp rwkv", "RWKV or gMLP"}};

}  // namespace vitpar::config::neox
