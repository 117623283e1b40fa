"""Times vitpar beside eager and compiled PyTorch, and prints a Markdown table.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from cases import CASES, COMMON_FLAGS, FLOP_FORMULA, Case, Load, step_flops
from contenders import (
    BenchmarkError,
    Contender,
    Vitpar,
    Worker,
    add_model_flags,
    has_bf16,
    output_of,
    positive,
    program_path,
)
from options import Options, parse_options

PEERS = {
    "eager": "PyTorch eager",
    "compiled": "`torch.compile`",
    # For a model with experts, these take the place of the first.
    "transformers-grouped_mm": "transformers, grouped",
    "transformers-eager": "transformers, looped",
}
# OpenMP's threads spin for up to 0.2 s after their last work.
PAUSE_SECONDS = 0.25
COLUMNS = (
    "case",
    "trainer",
    "tokens/s",
    "spread",
    "vitpar's speed",
    "peak MiB",
    "vitpar's memory",
    "GFLOP/s",
    "share of matrix rate",
)


@dataclass(frozen=True)
class Result:
    title: str
    options: Options
    vitpar: Contender
    peers: dict[str, Worker]
    matmul: Worker


def cpu_name() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


def load_of(case: Case, device: str) -> Load:
    load = case.cuda if device == "cuda" else case.cpu
    if load is None:
        raise BenchmarkError(f"{case.title} needs --device cuda")
    return load


def flags_of(case: Case, args: argparse.Namespace) -> list[str]:
    batch = load_of(case, args.device).batch
    flags = f"""{COMMON_FLAGS} {case.flags} --device {args.device} --threads {args.threads}
        --micro-batch-size {batch} --global-batch-size {batch}""".split()
    flags += args.flags
    return [*flags, "--bf16"] if case.bf16 and has_bf16(args.device) else flags


def launch_line(args: argparse.Namespace) -> str:
    """Ours includes the process's exit, and PyTorch's does not."""
    flags = flags_of(CASES["gpt-small"], args)
    ours, theirs = [], []
    for _ in range(args.launches):
        start = time.perf_counter()
        output_of(program_path("gpt"), *flags, "--train-iters=1")
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        with closing(Worker("eager", "gpt", flags)) as worker:
            worker.take_turn(1)
            theirs.append(time.perf_counter() - start)
    return (
        f"- From the launch to the end of the small GPT's first step: {median(ours):.2f} s, which "
        f"is **{median(ours) / median(theirs):.2f}** of eager PyTorch's {median(theirs):.2f} s."
    )


def measure(case: Case, args: argparse.Namespace) -> Result:
    load, flags = load_of(case, args.device), flags_of(case, args)
    options = parse_options(case.kind, flags)
    left_out = "eager" if options.num_experts > 1 else "transformers"
    modes = [mode for mode in PEERS if not mode.startswith(left_out)]
    with ExitStack() as stack:

        def start(mode: str) -> Worker:
            worker = stack.enter_context(closing(Worker(mode, case.kind, flags)))
            worker.request(load.warmup)
            worker.wait()  # one at a time, or their peaks of memory would add up
            return worker

        print(f"{case.title}: warming up", file=sys.stderr)
        vitpar = Vitpar(case.kind, flags, load.warmup)
        peers = {mode: start(mode) for mode in modes if mode != "compiled" or not args.no_compile}
        matmul = start("matmul")

        contenders = [vitpar, *peers.values()]
        for index in range(args.rounds):
            print(f"{case.title}: round {index + 1} of {args.rounds}", file=sys.stderr)
            first = index % len(contenders)
            for contender in (*contenders[first:], *contenders[:first], matmul):
                time.sleep(PAUSE_SECONDS)
                contender.take_turn(load.steps)
    return Result(case.title, options, vitpar, peers, matmul)


def table_rows(result: Result) -> list[tuple[str, ...]]:
    options, vitpar, matmul = result.options, result.vitpar, result.matmul
    precision = "bf16" if options.bf16 else "fp32"
    title = f"{result.title}, {options.batch_size} x {options.tokens:,} tokens, {precision}"
    matrix_rate = matmul.answer["flops"] / matmul.step_seconds

    def row(name: str, contender: Contender) -> tuple[str, ...]:
        seconds, memory = contender.step_seconds, contender.peak_memory_bytes
        rate = step_flops(options) / seconds
        return (
            title if contender is vitpar else "",
            name,
            f"{options.batch_size * options.tokens / seconds:,.0f}",
            f"{contender.spread:.0%}",
            "" if contender is vitpar else f"**{seconds / vitpar.step_seconds:.2f}x**",
            f"{memory / 2**20:,.0f}",
            "" if contender is vitpar else f"{vitpar.peak_memory_bytes / memory:.2f}x",
            f"{rate / 1e9:,.0f}",
            f"{rate / matrix_rate:.0%}",
        )

    spread, gflops = f"{matmul.spread:.0%}", f"{matrix_rate / 1e9:,.0f}"
    return [
        row("vitpar", vitpar),
        *(row(PEERS[mode], peer) for mode, peer in result.peers.items()),
        ("", "its matmuls alone", "", spread, "", "", "", gflops, "100%"),
    ]


def print_report(results: list[Result], vitpar_version: str, args: argparse.Namespace) -> None:
    alignment = ["---"] * 2 + ["---:"] * (len(COLUMNS) - 2)
    for cells in (COLUMNS, alignment, *(row for result in results for row in table_rows(result))):
        print(f"| {' | '.join(cells)} |")

    answer = results[0].matmul.answer
    gpu = f"{answer['gpu']}; " if answer["gpu"] else ""
    memory = "the allocator's peak on the GPU" if gpu else "the whole process's peak resident size"
    print(f"\n- Hardware: {gpu}{cpu_name()}; threads: {args.threads}.")
    if not has_bf16(args.device):
        print("- This CPU has no bf16 instructions, so every case ran in fp32.")
    print(f"- {vitpar_version}. PyTorch {answer['torch']}, Python {platform.python_version()}.")
    print(
        f"- Median step over alternating rounds ({args.rounds}); the spread is the range of the "
        "rounds' medians. vitpar's speed and memory are ratios to the trainer of that row. "
        f"Memory is {memory}."
    )
    print(f"- The matrix rate is that of the step's linear layers alone. {FLOP_FORMULA}")


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, help="default: all that suit the device"
    )
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    parser.add_argument("--threads", type=positive, default=cores, help="default: %(default)s")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument(
        "--launches", type=positive, default=5, help="that time the start; default: %(default)s"
    )
    add_model_flags(parser)
    args = parser.parse_args()
    try:
        version = "; ".join(output_of(program_path("gpt"), "--version").splitlines())
        names = args.cases or [name for name in CASES if CASES[name].cpu or args.device == "cuda"]
        print_report([measure(CASES[name], args) for name in names], version, args)
        if "gpt-small" in names:
            print(launch_line(args))
    except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
