#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 --time=04:00:00
#SBATCH --signal=USR1@300
#
# sbatch job.sbatch [FLAG...], or the same without sbatch inside salloc. Submit it again, as it is,
# until the run has finished: Slurm's warning makes it save, and it resumes from there.
set -euo pipefail
program=${PROGRAM:-build/bin/pretrain_gpt}
run=${RUN_DIR:-run}

if [[ -f $run/checkpoints/finished ]]; then
  echo "$run has finished"
  exit
fi
srun --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" "$program" \
  --config "${CONFIG:-examples/gpt_mock.yaml}" --metrics-file "$run/metrics.jsonl" \
  --save "$run/checkpoints" --load "$run/checkpoints" --save-interval "${SAVE_INTERVAL:-1000}" \
  "$@"
