#!/usr/bin/env bash
# vit.sh [FLAG...]: pretrain_vit, driven by the variables of ALCF's ViT launcher. docs/clusters.md
# lists them. The flags override them.
set -euo pipefail
# shellcheck source=examples/launch/common.sh
source "$(dirname "$0")/common.sh"
whole SP TP PP SIZE GBS MBS GAS NUM_ITERS factor ZERO MICS_SHARD_SIZE NUM_CHANNELS

model=${VIT:-LARGE}
logs=${LOG_DIR:-logs}
flags=(--preset "alcf-${model,,}" --eval-iters 0 --log-interval 5 --log-throughput)

case ${DATA:-CIFAR} in
  CIFAR)
    ! on VIT3D || fail "VIT3D needs DATA=TOY"
    flags+=(--data-path "${DATA_PATH:-CIFAR10}" --img-h 32 --img-w 32 --patch-dim 4 --augment full
      --data-mean 0.485 0.456 0.406 --data-std 0.229 0.224 0.225 --weight-decay 0)
    ;;
  TOY)
    side=$((16 * ${factor:-54}))
    flags+=(--mock-data --img-h "$side" --img-w "$side" --patch-dim 16 --num-classes 20
      --num-channels "${NUM_CHANNELS:-1}" --weight-decay 0.05)
    ! on VIT3D || flags+=(--img-d "$side")
    ;;
  *) fail "DATA must be CIFAR or TOY, not '$DATA'" ;;
esac

on GBS || on MBS || fail "set GBS, MBS or both"
! on GBS || flags+=(--global-batch-size "$GBS")
! on MBS || flags+=(--micro-batch-size "$MBS")
! on GAS || flags+=(--gradient-accumulation-steps "$GAS")
if ! given "train-iters|train-samples"; then
  ! on PROFILE || NUM_ITERS=10
  if on NUM_ITERS; then flags+=(--train-iters "$NUM_ITERS"); else flags+=(--train-samples 20000000); fi
fi
! on PROFILE || flags+=(--profile --profile-step-start 8 --profile-step-end 10
  --profile-file "trace_vit/$(date +%m_%d)/trace.json")

# The sequence's ranks are Ulysses's, unless a switch gives some or all of them to the ring.
switches=0
for name in USP_ulysses USP_ring USP_hybrid; do ! on $name || switches=$((switches + 1)); done
((switches < 2)) || fail "set only one of USP_ulysses, USP_ring and USP_hybrid"
on SP && sequence=$SP || sequence=1
ring=1
if on USP_ring; then
  ring=$sequence
elif [[ ${USP_hybrid:-} =~ ^\(?([1-9][0-9]*),\ ?([1-9][0-9]*)\)?$ ]]; then
  ring=${BASH_REMATCH[2]} sequence=$((BASH_REMATCH[1] * BASH_REMATCH[2]))
  ! on SP || ((SP == sequence)) || fail "USP_hybrid=$USP_hybrid makes $sequence ranks, but SP is $SP"
elif on USP_hybrid; then
  [[ $USP_hybrid == 1 ]] || fail "USP_hybrid must be 1, or a pair ULYSSES,RING such as 4,2"
  for ((size = 2; size * size <= sequence; ++size)); do ((sequence % size)) || ring=$size; done
fi
((switches == 0 || sequence > 1)) || fail "a USP switch needs SP of 2 or more"
flags+=(--ulysses-size $((sequence / ring)) --ring-size "$ring")

! on TP || flags+=(--tensor-model-parallel-size "$TP")
! on PP || flags+=(--pipeline-model-parallel-size "$PP")
! on TPSP || flags+=(--sequence-parallel)
! on ZERO || flags+=(--zero-stage "$ZERO")
! on MICS_SHARD_SIZE || flags+=(--mics-shard-size "$MICS_SHARD_SIZE")
! on ACT_CKPT || flags+=(--recompute-granularity full)
! on POS_ENCODING || flags+=(--position-embedding-type sinusoidal)
! on GLOBAL_MEAN_POOLING || flags+=(--pooling mean)
! on fp16 || flags+=(--fp16 --initial-loss-scale 2048 --loss-scale-window 500)
! on bf16 || flags+=(--bf16)
! on LOG_COMMS || flags+=(--log-comms)
! on PROF_FLOPS || flags+=(--log-flops)
! on LOG_RESULTS || flags+=(--results-file "$logs/results.jsonl")
! on SAVE_DIR || flags+=(--save "$SAVE_DIR" --load "$SAVE_DIR" --save-interval 2500)
! on FA || echo "FA: attention is always flash attention" >&2
! on drop_last_batch_with_GBS ||
  echo "drop_last_batch_with_GBS: batches are always whole, and the same for the same GBS" >&2

# LAUNCHER, such as "srun" or "mpiexec -n 8 -ppn 4", starts a job across machines.
read -ra launcher <<<"${LAUNCHER:-}"
if ((${#launcher[@]} == 0)); then
  on SIZE || SIZE=$(local_gpus)
  flags+=(--nproc "$SIZE")
fi
if [[ ${WANDB_MODE:-disabled} != disabled ]] && ! given "dry-run|print-config"; then
  metrics=$logs/metrics-$(date +%F-%H%M%S).jsonl
  flags+=(--metrics-file "$metrics")
  python3 "$examples/follow_wandb.py" "$metrics" --pid $$ &
fi
exec "${launcher[@]}" "$bin/pretrain_vit" "${flags[@]}" "$@"
