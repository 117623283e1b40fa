"""Times each ZeRO stage beside PyTorch's DDP and FSDP2, on two CPU ranks of one thread.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import subprocess
import sys

from cases import COMMON_FLAGS
from contenders import BenchmarkError, Vitpar, add_model_flags, positive, race

FLAGS = f"""{COMMON_FLAGS} --num-layers 8 --hidden-size 256 --num-attention-heads 4
    --seq-length 256 --vocab-size 2048 --micro-batch-size 1 --global-batch-size 8
    --device cpu --threads 1""".split()


def print_table(args: argparse.Namespace) -> None:
    flags = [*FLAGS, *args.flags]
    ours = [
        Vitpar("gpt", [*flags, "--nproc=2", f"--zero-stage={stage}"], warmup=1)
        for stage in range(4)
    ]
    peers = race(ours, ["DDP", "FSDP2"], "zero_worker.py", flags, args.rounds)
    print("| stage | best step, s | median step, s | peer | its best | its median | speed |")
    print("| --- | ---: | ---: | --- | ---: | ---: | ---: |")
    for stage, own in enumerate(ours):
        name = "DDP" if stage < 2 else "FSDP2"
        peer = peers[name]
        print(
            f"| {stage} | {own.best_seconds:#.4g} | {own.step_seconds:#.4g} | {name} "
            f"| {peer.best_seconds:#.4g} | {peer.step_seconds:#.4g} "
            f"| **{peer.best_seconds / own.best_seconds:.2f}x** |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=positive, default=10, help="default: %(default)s")
    add_model_flags(parser)
    try:
        print_table(parser.parse_args())
    except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
