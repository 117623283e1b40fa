#!/usr/bin/env bash
# run.sh [cuda|cpu] [BENCH_ARGUMENT...]: runs the self-test, the tests, the programs and the
# benchmark of the bundle that holds this file, with the LibTorch of python3.
set -euo pipefail
cd "$(dirname "$0")"
device=${1:-cuda}

read -r version torch < <(python3 -c 'import torch; print(torch.__version__, torch.__path__[0])')
if [[ ${version%+*} != "$(<torch-version)" ]]; then
  echo "error: this bundle needs torch $(<torch-version), but python3 has $version" >&2
  exit 2
fi
if [[ $device == cuda ]] && ! nvidia-smi --list-gpus 2>/dev/null; then
  echo "error: nvidia-smi shows no GPU; '$0 cpu' runs the bundle without one" >&2
  exit 2
fi

libraries=$(printf '%s:' "$PWD/lib" "$torch/lib" "$torch"/../nvidia/*/lib)${LD_LIBRARY_PATH:-}
export LD_LIBRARY_PATH=${libraries%:} PYTHONUNBUFFERED=1
export VITPAR_TEST_DEVICE=$device VITPAR_BIN_DIR=$PWD/bin VITPAR_BUILD_DIR=$PWD

passed=0 failed=0
# step SECONDS COMMAND...
step() {
  local start=$SECONDS
  echo "== ${*:2}"
  if timeout --kill-after 5 "$@"; then
    passed=$((passed + 1))
    echo "== passed in $((SECONDS - start)) s"
  else
    echo "== FAILED with status $? after $((SECONDS - start)) s of $1: ${*:2}"
    failed=$((failed + 1))
  fi
}

step 90 bin/vitpar selftest --device "$device" --output selftest.yaml

# The cases are small and wait mostly for the host, so the shards share the device.
tests="seq 0 7 | xargs -P 8 -n 1 test/vitpar_tests '[device],[gpu]' --shard-count 8 --shard-index"
step 900 bash -c "$tests"
short=(--device "$device" --train-iters 20)
step 20 bin/pretrain_gpt --preset gpt-tiny --mock-data "${short[@]}" --bf16
step 20 bin/pretrain_gpt --preset gpt-tiny --mock-data "${short[@]}" --nproc 2
step 20 bin/pretrain_vit --preset vit-tiny --shapes-data "${short[@]}" --bf16
step 20 bin/pretrain_vit --preset vit-tiny --shapes-data "${short[@]}" --nproc 2
step 250 python3 bench/run.py --device "$device" --cases gpt2 "${@:2}"

echo "$passed passed, $failed failed"
((failed == 0))
