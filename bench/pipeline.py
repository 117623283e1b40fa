"""Times vitpar's schedules beside torch.distributed.pipelining's, on two CPU ranks of one thread.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import subprocess
import sys

from cases import COMMON_FLAGS
from contenders import BenchmarkError, Vitpar, Worker, add_model_flags, positive, race

FLAGS = f"""{COMMON_FLAGS} --num-layers 8 --hidden-size 256 --num-attention-heads 4
    --seq-length 256 --vocab-size 256 --untie-embeddings-and-output-weights
    --micro-batch-size 2 --global-batch-size 8 --device cpu --threads 1""".split()
WARMUP = 3  # steps; the planner times all but the first
PIPELINE_FLAGS = f"""--nproc 2 --pipeline-model-parallel-size 2 --log-interval 1
    --zero-bubble-pipeline-timers-start-iter 1
    --zero-bubble-pipeline-timers-end-iter {WARMUP}""".split()
PEERS = (
    "GPipe",
    "1F1B",
    "LoopedBFS",
    "Interleaved1F1B",
    "InterleavedZeroBubble",
    "ZBVZeroBubble",
    "DualPipeV",
)


def measure(args: argparse.Namespace) -> tuple[dict[str, Vitpar], dict[str, Worker]]:
    flags = [*FLAGS, *args.flags]
    ours = {
        kind: Vitpar("gpt", [*flags, *PIPELINE_FLAGS, "--pipeline-schedule", kind], WARMUP)
        for kind in dict.fromkeys(["1f1b", *args.kinds])
    }
    return ours, race(ours.values(), args.peers, "pipeline_worker.py", flags, args.rounds)


def print_table(ours: dict[str, Vitpar], peers: dict[str, Worker]) -> None:
    print("| schedule | best step, s | speed | median step, s | idle | simulated |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, contender in (*ours.items(), *peers.items()):
        title, idle = f"PyTorch `Schedule{name}`", "|"
        if isinstance(contender, Vitpar):
            best = min(contender.rows, key=lambda row: row["step_seconds"])
            title = f"vitpar `{name}`"
            idle = f"{best['idle_share']:.1%} | {best['simulated_idle_share']:.1%}"
        speed = ours["1f1b"].best_seconds / contender.best_seconds
        print(
            f"| {title} | {contender.best_seconds:#.4g} | **{speed:.2f}x** "
            f"| {contender.step_seconds:#.4g} | {idle} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kinds", nargs="+", default=["zb-v"], help="beside 1f1b; default: zb-v")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--rounds", type=positive, default=10, help="default: %(default)s")
    add_model_flags(parser)
    try:
        print_table(*measure(parser.parse_args()))
    except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
