"""Compares predicted steps with measured ones on this machine, and judges the search's choice.

The self-test is all that the predictions know of the machine: no run of a model is fitted.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from contenders import BenchmarkError, Vitpar, has_bf16, output_of, positive, program_path
from options import Kind

COMMON = "--mock-data --lr 1e-4 --eval-iters 0"
LLAMA = "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"


@dataclass(frozen=True)
class Job:
    name: str
    kind: Kind
    flags: str


def transformer(layers: int, hidden: int, heads: int, batch: int) -> str:
    return (
        f"--num-layers {layers} --hidden-size {hidden} --num-attention-heads {heads} "
        f"--global-batch-size {batch}"
    )


JOBS = [
    Job("small GPT", "gpt", f"{transformer(4, 160, 4, 16)} --seq-length 160 --vocab-size 1280"),
    Job("wide GPT", "gpt", f"{transformer(4, 704, 22, 4)} --seq-length 96 --vocab-size 2560"),
    Job("many words", "gpt", f"{transformer(4, 288, 6, 4)} --seq-length 192 --vocab-size 30000"),
    Job(
        "long Llama",
        "gpt",
        f"{transformer(4, 256, 4, 4)} --seq-length 768 --vocab-size 1536 {LLAMA} "
        "--num-query-groups 2",
    ),
    Job("ViT", "vit", f"{transformer(8, 192, 6, 12)} --img-h 192 --patch-dim 16 --num-classes 20"),
]
PIPELINE = "--pipeline-model-parallel-size 2"
# Of two ranks, and so with data parallelism where they name no other.
LAYOUTS = [
    "--micro-batch-size 1",
    "--micro-batch-size 2 --zero-stage 1",
    "--micro-batch-size 2 --zero-stage 3",
    "--micro-batch-size 2 --recompute-granularity full",
    "--micro-batch-size 4 --tensor-model-parallel-size 2",
    "--micro-batch-size 4 --tensor-model-parallel-size 2 --sequence-parallel",
    "--micro-batch-size 4 --ulysses-size 2",
    "--micro-batch-size 4 --ring-size 2",
    f"--micro-batch-size 1 {PIPELINE}",
    f"--micro-batch-size 1 {PIPELINE} --pipeline-schedule zb-v",
]
# Besides those, the search's own best layouts are measured.
SEARCHED = 3
WARMUP = 2


def predict(job: Job, flags: list[str], results: Path) -> list[dict[str, Any]]:
    """Returns the rows that a dry run or a search writes."""
    results.unlink(missing_ok=True)
    output_of(program_path(job.kind), *flags, "--train-iters=10", "--results-file", results)
    return [json.loads(line) for line in results.read_text().splitlines()]


def run_selftest(device: str, hardware: Path) -> None:
    program = program_path("gpt").with_name("vitpar")
    output_of(program, "selftest", "--nproc=2", "--device", device, "--output", hardware)


def compare(job: Job, hardware: Path, arguments: argparse.Namespace) -> list[float]:
    """Prints the job's row, and returns the error of each of its layouts."""
    flags = f"{COMMON} {job.flags} --device {arguments.device} --nproc 2".split()
    flags += ["--bf16"] if arguments.precision == "bf16" else []
    dry = [*flags, "--hardware", str(hardware)]
    results = hardware.with_name("results.jsonl")
    run_selftest(arguments.device, hardware)
    searched = predict(job, [*dry, "--search-layouts", f"--best-layouts={SEARCHED}"], results)
    chosen = searched[0]["flags"]
    layouts = [row["flags"] for row in searched] + LAYOUTS

    runs = {layout: Vitpar(job.kind, flags + layout.split(), WARMUP) for layout in layouts}
    predictions: dict[str, list[float]] = {layout: [] for layout in runs}
    for _ in range(arguments.rounds):
        for run in runs.values():
            run.take_turn(arguments.steps)
        # A shared machine's speed drifts from minute to minute, so each round has its own figures.
        run_selftest(arguments.device, hardware)
        for layout, predicted in predictions.items():
            (row,) = predict(job, [*dry, "--dry-run", *layout.split()], results)
            predicted.append(row["step_seconds"])
    measured = {layout: run.step_seconds for layout, run in runs.items()}
    errors = [median(predictions[layout]) / seconds - 1 for layout, seconds in measured.items()]
    for (layout, seconds), error in zip(measured.items(), errors, strict=True):
        print(f"{job.name}: {1000 * seconds:7.1f} ms, {error:+4.0%}: {layout}", file=sys.stderr)
    print(
        f"| {job.name} | {len(errors)} | {median(map(abs, errors)):.1%} "
        f"| {max(errors, key=abs):+.0%} | {min(measured.values()) / measured[chosen]:.0%} "
        f"| {min(measured.values()) / max(measured.values()):.0%} |",
        flush=True,
    )
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--steps", type=positive, default=4, help="of a round; default: 4")
    arguments = parser.parse_args()
    if arguments.precision == "bf16" and not has_bf16(arguments.device):
        parser.error("this CPU has no bf16 instructions, so the self-test does not time them")
    try:
        with tempfile.TemporaryDirectory() as folder:
            hardware = Path(folder) / "hardware.yaml"
            print("| job | layouts | median error | worst | choice ÷ best | slowest ÷ best |")
            print("| --- | ---: | ---: | ---: | ---: | ---: |")
            errors = [abs(error) for job in JOBS for error in compare(job, hardware, arguments)]
        print(f"\nmedian error of all {len(errors)}: {median(errors):.1%}")
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
