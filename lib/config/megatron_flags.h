#pragma once

// The table of Megatron-LM's flags that set no option. megatron.cpp translates those that do.

#include "foreign.h"

namespace vitpar::config::megatron {

inline const ForeignTable kOtherFlags{
    // Kernels and their rounding.
    {"apply-query-key-layer-scaling attention-backend attn-attention attention-softmax-in-fp32 "
     "batch-invariant- cross-entropy-fusion-impl cross-entropy-loss-fusion cuda-graph- "
     "enable-cuda-graph export-force-local-attention export-default-te-spec "
     "export-te-mcore-model external-cuda-graph flash-attention-version fused-residual-rmsnorm "
     "muon-no-concurrent-groups muon-ns-batch-size muon-tp-mode muon-use-syrk "
     "mlp-chunks-for-training modelopt-enabled no-bf16-reduced-precision-matmul "
     "no-bias-dropout-fusion no-bias-gelu-fusion no-bias-swiglu-fusion "
     "no-clone-scatter-output-in-embedding no-gradient-accumulation-fusion no-jit-fuser "
     "no-masked-softmax-fusion no-persist-layer-norm no-query-key-layer-scaling no-rope-fusion "
     "onnx-safe optimizer-cuda-graph output-logit-dtype rmsnorm-impl transformer-impl "
     "triton-autotune- use-flash-attn use-flash-attn-v2 use-fused-weighted-squared-relu "
     "use-legacy-models use-mcore-models use-precision-aware-optimizer use-te-activation-func "
     "use-transformer-engine-op-fuser enable-experimental"},
    // Communication, and which rank holds what.
    {"DDP-impl account-for-embedding-in-pipeline-split account-for-loss-in-pipeline-split "
     "accumulate-allreduce-grads-in-fp32 allow-padding-num-layers attention-cp-layout "
     "cp-comm-type create-separate-param-all-gather-groups ddp-average-in-collective "
     "ddp-num-buckets ddp-pad- ddp-param-name- ddp-reduce-scatter- "
     "decoder-first-pipeline-num-layers decoder-last-pipeline-num-layers "
     "defer-embedding-wgrad-compute delay-wgrad-compute distributed-timeout-seconds-after-init "
     "enable-full-sharding-in-hsdp enable-optimizer-post-validation external-gpu-device-mapping "
     "fsdp- grad-reduce-in-bf16 gtp- hfsdp- high-priority- initialize-socket-comms "
     "layer-wise-param-layout lazy-mpu-init local-rank local_rank megatron-fsdp- "
     "microbatch-group-size-per-virtual-pipeline-stage "
     "nccl-communicator-config-path no-align- no-async-tensor-model-parallel-allreduce "
     "no-gloo-process-groups no-gradient-reduce-div-fusion no-megatron-fsdp- "
     "no-overlap-p2p-communication no-scatter-gather-tensors-in-pipeline "
     "no-symmetric-registration no-tp-comm- num-distributed-optimizer-instances "
     "num-virtual-stages-per-pipeline-rank outer-dp-sharding-strategy overlap-grad-reduce "
     "overlap-outer-communication overlap-p2p- overlap-param-gather overlap-param-gather- "
     "pipeline-model-parallel-comm-backend pipeline-model-parallel-layout sharp-enabled-group "
     "skip-sync-grad-norm-across-mp suggested-communication-unit-size symmetric-ar-type "
     "tensor-parallel-num- torch-fsdp2- tp-comm- train-sync-interval use-nccl-ub "
     "use-ring-exchange-p2p use-sharp use-tp-pp-dp-mapping wgrad-deferral-limit"},
    // How experts are computed and reached. The drop policy does nothing without a capacity.
    {"ep-overlap- expert-tensor-parallel-size moe-deepep- moe-enable-deepep moe-flex- "
     "moe-grouped-gemm moe-hybridep- moe-layer-recompute moe-permute-fusion moe-router-dtype "
     "moe-router-fusion moe-shared-expert-overlap moe-token-dispatcher-type moe-token-drop-policy "
     "moe-use-legacy-grouped-gemm overlap-dispatch- overlap-moe- use-grouped-gemm-"},
    // Memory.
    {"activation-offload-fraction activations-checkpoint-num-layers checkpoint-num-layers "
     "cpu-offloading- delay-offload- delta-offload- distribute-saved-activations "
     "empty-unused-memory-level eval-empty-cuda-cache eval-micro-batch-size fine-grained- "
     "init-model-with-meta-device manual-gc manual-gc-interval max-seq-length-per-sample "
     "min-offloaded-tensor-size no-manual-gc-eval no-pad-vocab-size no-pin- offload-modules "
     "optimizer-cpu-offload optimizer-offload-fraction overlap-cpu-optimizer-d2h-h2d "
     "recompute-method recompute-modules recompute-num-layers "
     "residual-stream-recompute-num-layers use-torch-optimizer-for-cpu-offload"},
    // Which random numbers are drawn; vitpar's draws are its own.
    {"data-parallel-random-init inference-rng-tracker no-load-rng no-save-rng te-rng-tracker "
     "use-cpu-initialization"},
    // What vitpar always does.
    {"allow-ambiguous-pad-tokens calculate-per-token-loss exit-signal-handler "
     "exit-signal-handler- load-main-params-from-ckpt use-checkpoint-args "
     "yarn-correction-range-round-to-int"},
    // How data are read. The flags of the cyclic loader and of tiktoken do nothing without those.
    {"data-impl dataloader-defer-npy-index-mmap dataloader-fast-cache-load mmap-warmup "
     "no-create-attention-mask-in-dataloader no-data-sharding no-mmap-bin-files "
     "no-persistent-workers no-msc num-dataset-builder-threads per-dataset-sequences-path "
     "tiktoken- tokenizer-hf-include-special-tokens tokenizer-hf-no-use-fast trust-remote-code "
     "use-gigatoken"},
    // How checkpoints are stored.
    {"async-ckpt- async-save async-strategy async-write- auto-detect-ckpt-format ckpt- "
     "dist-ckpt- distrib-optim- export-legacy-megatron no-ckpt- no-save-optim "
     "no-save-tokenizer-assets no-strict-fsdp-dtensor-load "
     "no-use-tokenizer-model-from-checkpoint-args non-persistent- replication replication- "
     "save-retain-interval stream-ckpt-dequant use-dist-ckpt use-mp-args-from-checkpoint-args "
     "use-persistent-ckpt-worker verify-integrity"},
    // Logs, profiles, checks and restarts.
    {"adlr-autoresume adlr-autoresume-interval app-tag- calc-ft-timeouts check-for- "
     "check-weight-hash- config-logger-dir dump-param-to-param-group-map enable-ft-package "
     "flight-recorder- ft-num-warmup-iters gpu-sniff-test-interval inprocess- "
     "log-batch-size-to-tensorboard log-device-memory-used log-energy log-max-attention-logit "
     "log-memory- log-num-zeros-in-grad log-params-norm log-progress log-straggler "
     "log-timers-to-tensorboard log-validation-ppl-to-tensorboard log-world-size-to-tensorboard "
     "logging-level memory-snapshot-path no-barrier-with-level-1-timing "
     "no-check-for-nan-in-loss-and-grad no-check-optimizer-step-success no-flight-recorder- "
     "no-log-loss-scale-to-tensorboard no-one-logger no-straggler-on-startup nvtx-ranges "
     "one-logger- otel- pytorch-profiler- record-memory-history record-shapes rerun-mode "
     "result-rejected-tracker-filename run-workload-inspector-server sft-loss-log-mode "
     "spiky-loss-factor start-eval-at-iter straggler- tensor-metrics tensorboard-log-interval "
     "tensorboard-queue-size test-mode timing-log- use-pytorch-profiler wandb-"},
    // Models.
    {"expert- moe- no-moe-", "other kind of router or expert",
     "use --num-experts and the --moe-* options that --help lists"},
    {"moe-expert-capacity-factor moe-pad-expert-input-to-capacity moe-expert-rank-capacity-factor",
     "",
     "which tokens exceed a capacity depends on the layout; leave the flag out, and no token is "
     "dropped"},
    {"gdn- gdp- hybrid- is-hybrid-model linear- mamba- no-mamba- experimental-attention-variant "
     "export-model-type=GPTModel",
     "Mamba or linear attention"},
    {"multi-latent-attention attention-latent- cache-mla-latents kv-lora-rank mla- "
     "original-max-position-embeddings output-projection- q-lora-rank qk-head-dim "
     "qk-pos-emb-head-dim rope-type=rope v-head-dim",
     "latent attention"},
    {"csa- dsa- no-dsa-", "sparse attention"},
    {"attention-output-gate attn-logit-softcapping qk-clip qk-clip- qk-l2-norm "
     "softmax-type=vanilla",
     "gate, cap or sink in attention"},
    {"mtp-num-layers=0 mtp- freeze-base-model-for-mtp keep-mtp-in-bf16", "multi-token prediction"},
    {"apply-layernorm-1p", "zero-centered norm weights",
     "without the flag, a new model trains the same but for rounding"},
    {"apply-residual-connection-post-layernorm enable-mhc-connections mhc- no-mhc- use-fused-mhc "
     "wide-residual wide-residual- heterogeneous-layers- spec",
     "other kind of block"},
    {"activation-func- glu-linear-offset=0 quick-geglu", "other activation",
     "see --activation and --swiglu"},
    {"rotary-interleaved mrope-section relative-attention-", "other position encoding"},
    {"bert- decoder-num-layers decoder-seq-length mask-prob output-bert-embeddings retro- "
     "sample-rate short-seq-prob vocab-extra-ids=0",
     "BERT, T5 or Retro"},
    {"classes-fraction data-per-class-fraction dino- head-lr-mult iter-per-epoch mask-factor "
     "mask-type swin- vision-",
     "DINO, inpainting or Swin",
     "pretrain_vit's --task mae pre-trains without labels, and --max-train-samples takes a part of "
     "the data"},
    // Optimisation.
    {"fp4- fp8- no-fp8- cross-entropy-mxfp8-grad first-last-layers-bf16 keep-fp8-transpose-cache "
     "kitchen- num-layers-at- reuse-grad-buf-for-mxfp8-param-ag te-precision-config-file "
     "use-kitchen-attention",
     "FP8 or FP4", "without these flags, the run is in the type of --bf16 or --fp16"},
    {"exp-avg-dtype=fp32 exp-avg-sq-dtype=fp32 fp16-lm-cross-entropy fp32-residual-connection "
     "main-grads-dtype=fp32 main-params-dtype=fp32 megatron-fsdp-main-grads-dtype=fp32 "
     "megatron-fsdp-main-params-dtype=fp32",
     "other mix of precisions",
     "losses and the optimizer's state are in fp32, and activations in the run's type"},
    {"decoupled-lr decoupled-min-lr apply-wd-to-qk-layernorm embedding-min-norm "
     "freeze-all-layers rmsnorm-weight-decay-mult",
     "optimizer settings by parameter"},
    {"weight-decay-incr-style=constant start-weight-decay end-weight-decay step-lr-rescale-",
     "other schedule"},
    {"lion- muon-scalar-optimizer=adam", "other optimizer"},
    {"muon-split-qkv-per-head", "Muon for each attention head"},
    {"mup- use-mup", "maximal update parametrisation"},
    {"embedding-init-method-std init-method-xavier-uniform no-initialization",
     "other initialisation"},
    // Data.
    {"dataloader-type=single mid-level-dataset-surplus=0.005 phase-transition-iterations",
     "other order of samples"},
    {"dynamic-context-parallel max-seqlen-per-dp-cp-rank min-dynamic-context-parallel-size "
     "pad-packed-seq-alignment sequence-packing-scheduler sft-mock- use-varlen-dataset varlen-",
     "samples of varying length", "--sft packs rows into samples of --seq-length"},
    {"fim-", "fill-in-the-middle training"},
    {"data-path2 eval-global-batch-size multiple-validation-sets validation-set-names",
     "other kind of validation", "see --valid-data-path and --eval-iters"},
    {"finetune-hf-dataset", "download of data sets",
     "save the rows as JSON Lines, and give them to --sft --data-path"},
    {"enable-msc object-storage-cache-path", "object storage"},
    {"null-tokenizer-pad-id no-tokenizer-sentencepiece- tokenizer-hf-no-include-special-tokens "
     "tokenizer-metadata tokenizer-sentencepiece-legacy tokenizer-special-tokens",
     "other tokenizer"},
    {"sft-tokenizer-prompt-format=default", "built-in prompt formats", "see --chat-template"},
    // Megatron-LM's other programs.
    {"env-config grpo- langrl- no-rl- perform-rl-step refit- rl-", "reinforcement learning"},
    {"calib- decoder engine-dir export- max-batch-size max-input-len max-output-len "
     "tensorrt-llm- pretrained-model-name pretrained-model-path layers-to-drop recipe references "
     "target-",
     "quantization, pruning or TensorRT export",
     "`vitpar convert` imports and exports Hugging Face models"},
    {"logits-load- logits-save- export-kd-", "distillation"},
    {"draft-length export-eagle- export-num-eagle-layers ground-truth-path "
     "num-speculative-tokens osl prompts-path save-ground-truth-path",
     "speculative decoding"},
    {"async-mode coordinator-host decode-only-cuda-graphs disagg- enable-chunked-prefill "
     "flash-decode genfile host incoming-requests- inference- max-tokens-to-oom "
     "mlp-chunks-for-prefill model-provider nccl-all-reduce-for-prefill no-inference- "
     "num-samples num-tokens-to- out-seq-length prompts sample-input-file sample-output-file "
     "top_k top_p use-coordinator use-legacy-static-engine use-same-sampling-seed-",
     "inference server", "`vitpar generate` samples text"},
    {"answer-file api-prompt guess-file num-prompt-examples prompt-type strict-lambada task "
     "valid-data",
     "benchmark tasks",
     "--skip-train scores a text, and pretrain_vit's --task chooses what a ViT learns"},
    {"error-injection- fake-process-group fault-injector- save-activations-interval "
     "save-dgrads-interval save-params-interval save-tokens-per-expert-interval "
     "save-wgrads-interval",
     "fault injection or tensor dumps"},
    // vitpar does these in another way. Some of the names are other trainers'.
    {"learning-rate max-lr", "", "use --lr"},
    {"epochs num-epochs num-train-epochs max-steps max-iters steps train-full-dataset", "",
     "use --train-iters, --train-samples or --train-epochs"},
    {"dropout", "", "use --hidden-dropout and --attention-dropout"},
    {"data", "", "use --data-path"},
    {"tokenizer", "", "use --tokenizer-type and --tokenizer-model"},
    {"patch-size", "", "use --patch-dim"},
    {"resume resume-from-checkpoint", "", "use --load DIR"},
    {"ckpt-step override-ckpt-iteration", "", "give the checkpoint's own folder to --load"},
    {"ckpt-convert-", "", "use `vitpar convert`"},
    {"output-dir out-dir save-dir", "", "use --save DIR"},
    {"fp32", "", "a run is in fp32 unless it has --bf16, --fp16 or --fp64"},
    {"full-validation", "", "use --eval-iters -1"},
    {"decrease-batch-size-if-needed", "", "the batch never depends on the layout"},
    {"exit-signal=SIGTERM", "", "a run saves and stops on SIGTERM"},
    {"mscale=1 mscale-all-dim=0", "", "use --yarn-attention-factor"},
    {"dataloader-inter-document-masking", "", "use --reset-attention-mask"},
    {"hierarchical-context-parallel-sizes", "", "use --ulysses-size and --ring-size"},
    {"yaml-cfg", "", "use --config, whose keys are the flags' names"},
    {"deepspeed deepspeed-config deepspeed_config", "", "see --zero-stage and --config"}};

}  // namespace vitpar::config::megatron
