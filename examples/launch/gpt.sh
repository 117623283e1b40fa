#!/usr/bin/env bash
# gpt.sh [FLAG...]: pretrain_gpt, driven by the variables of the vocabulary-parallel launch script.
# docs/clusters.md lists them. The flags override them. Run it once on each node.
set -euo pipefail
# shellcheck source=examples/launch/common.sh
source "$(dirname "$0")/common.sh"
whole WORLD_SIZE RANK GPUS_PER_NODE PIPELINE_SIZE MICRO_BATCH_SIZE HIDDEN_SIZE TP_SIZE

nodes=${WORLD_SIZE:-1} node=${RANK:-0} per_node=${GPUS_PER_NODE:-$(local_gpus)}
unset WORLD_SIZE RANK
tensor=${TP_SIZE:-1} micro=${MICRO_BATCH_SIZE:-1} hidden=${HIDDEN_SIZE:-4096}
((nodes > 0 && per_node > 0 && tensor > 0)) || fail "WORLD_SIZE, GPUS_PER_NODE and TP_SIZE must be positive"
stages=${PIPELINE_SIZE:-$((nodes * per_node / tensor))}

flags=(
  --pipeline-model-parallel-size "$stages" --tensor-model-parallel-size "$tensor" --sequence-parallel
  --num-layers "${LAYERS:-$((4 * stages))}" --hidden-size "$hidden"
  --ffn-hidden-size "${IMM_SIZE:-$((4 * hidden))}" --num-attention-heads "${ATTENTION_HEADS:-32}"
  --seq-length "${SEQ_LENGTH:-2048}" --untie-embeddings-and-output-weights --init-method-std 0.006
  --attention-dropout 0 --hidden-dropout 0
  --micro-batch-size "$micro" --global-batch-size "${GLOBAL_BATCH_SIZE:-$((3 * stages * micro))}"
  --lr 6.0e-5 --min-lr 6.0e-6 --lr-decay-style cosine --clip-grad 8 --weight-decay 0.1
  --adam-beta2 0.95 --use-distributed-optimizer
  --exit-interval "${EXIT_INTERVAL:-1000}" --eval-interval "${EVAL_INTERVAL:-10000}"
  --eval-iters 40 --log-interval 10 --log-throughput
  --zero-bubble-pipeline-timers-start-iter "${ZERO_BUBBLE_TIMER_START:-100}"
  --zero-bubble-pipeline-timers-end-iter "${ZERO_BUBBLE_TIMER_END:-110}"
)

if ! given "train-iters|train-samples"; then
  flags+=(--train-samples 146484375)
  given lr-decay-iters || flags+=(--lr-decay-samples 126953125)
  given "lr-warmup-iters|lr-warmup-fraction|lr-decay-.*s" || flags+=(--lr-warmup-samples 183105)
fi
[[ ${VOCAB_SIZE:-256k} =~ ^([1-9][0-9]*)k$ ]] || fail "VOCAB_SIZE must be like 32k or 256k, not '$VOCAB_SIZE'"
flags+=(--vocab-size "${BASH_REMATCH[1]}000")
if on DATA_PATH; then
  flags+=(--data-path "$DATA_PATH" --split "98,2,0")
  ! on TOKENIZER_MODEL ||
    flags+=(--tokenizer-type GPTSentencePieceTokenizer --tokenizer-model "$TOKENIZER_MODEL")
elif ! given "data-path|train-data-path"; then
  flags+=(--mock-data)
fi

on FP32 || given "bf16|fp64" || flags+=(--fp16)
! on VOCAB_PARALLEL || flags+=(--enable-vocab-parallel)
! on INTERLACED_SCHEDULE || flags+=(--use-interlaced-schedule)
! on FB_SPLIT || flags+=(--disable-backward-fusion)
! on ENABLE_LAYER_REDISTRIBUTION || flags+=(--enable-layer-redistribution)
[[ -z ${FINAL_STAGE_LAYERS:-} ]] || flags+=(--final-stage-num-layers "$FINAL_STAGE_LAYERS")

profiler=()
if on PROFILED; then
  name=${AIP_RUN_NAME:-profile}
  flags+=(--profile --profile-step-start 22 --profile-step-end 23 --profile-file "$name.json")
  if command -v nsys >/dev/null && nvidia-smi >/dev/null 2>&1; then
    profiler=(nsys profile --trace "nvtx,cuda" --capture-range cudaProfilerApi --capture-range-end stop
      --output "$name.$node.nsys-rep")
  fi
fi

if ((nodes > 1)) && given "dry-run|print-config"; then
  exec "$bin/pretrain_gpt" --world-size $((nodes * per_node)) "${flags[@]}" "$@"
elif ((nodes == 1)); then
  exec "${profiler[@]}" "$bin/pretrain_gpt" --nproc "$per_node" "${flags[@]}" "$@"
fi
exec "${profiler[@]}" torchrun --no-python --nnodes "$nodes" --node-rank "$node" \
  --nproc-per-node "$per_node" --master-addr "${MASTER_ADDR:-localhost}" \
  --master-port "${MASTER_PORT:-10086}" "$bin/pretrain_gpt" "${flags[@]}" "$@"
