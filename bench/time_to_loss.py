"""Times Muon and AdamW to one validation loss, in vitpar and in compiled PyTorch.

The target is the final loss of vitpar's tuned AdamW, as a mean over the seeds. A schedule has to
end for its loss to count, so each entry has a length of its own, and its time is the whole run's.
--tune shows the sweeps, on other seeds, that the rates and lengths come from.
The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median

from contenders import BenchmarkError, add_model_flags, output_of, positive, program_path
from options import Kind

SEEDS = [1, 2, 3]
TUNING_SEEDS = [101]
EVALUATIONS = 8

# The recipe of --preset gpt-tiny, in flags that PyTorch's side reads too.
GPT = """--num-layers 4 --hidden-size 128 --num-attention-heads 4 --seq-length 64 --vocab-size 256
    --disable-bias-linear --disable-bias-norm --hidden-dropout 0 --attention-dropout 0
    --micro-batch-size 12 --lr-decay-style cosine --lr-warmup-iters 100 --adam-beta2 0.99
    --weight-decay 0.1"""
# What torch.optim.Muon does with adjust_lr_fn="match_rms_adamw".
MUON = """--optimizer muon --muon-momentum 0.95 --muon-nesterov --muon-extra-scale-factor 0.2
    --muon-coefficient-type simple"""


@dataclass(frozen=True)
class Entry:
    name: str
    flags: str
    steps: int
    rate: float
    final_share: float = 0.1  # of the rate, at the end of its decay
    is_peer: bool = False


# The first entry sets the target, and the second is the one that all are compared with.
ENTRIES: dict[Kind, list[Entry]] = {
    "gpt": [
        Entry("vitpar, AdamW", GPT, 2000, 4e-3),
        Entry("vitpar, Muon", f"{GPT} {MUON}", 900, 8e-3),
        Entry("vitpar, `gpt-tiny-muon`", "--preset gpt-tiny-muon", 600, 3e-3),
        Entry("compiled PyTorch, AdamW", GPT, 2000, 4e-3, is_peer=True),
        Entry("compiled PyTorch, Muon", f"{GPT} {MUON}", 900, 8e-3, is_peer=True),
    ],
    "vit": [
        Entry("vitpar, AdamW", "--preset vit-tiny", 1400, 2e-3, final_share=0),
        Entry("vitpar, Muon", f"--preset vit-tiny {MUON}", 700, 4e-3, final_share=0),
        Entry("vitpar, `vit-tiny-muon`", "--preset vit-tiny-muon", 550, 3e-3, final_share=0),
    ],
}


@dataclass(frozen=True)
class Run:
    step_seconds: list[float]
    losses: dict[int, float]  # on the validation part, by iteration
    accuracy: float | None  # at the end

    @property
    def loss(self) -> float:
        return self.losses[len(self.step_seconds)]

    def seconds_until(self, iteration: int) -> float:
        """The first step, which compiles, counts as a usual one."""
        return median(self.step_seconds) + sum(self.step_seconds[1:iteration])


@dataclass(frozen=True)
class Result:
    entry: Entry
    start_seconds: float
    runs: list[Run]

    @property
    def loss(self) -> float:
        return mean(run.loss for run in self.runs)

    def seconds_until(self, iteration: int) -> float:
        return median(run.seconds_until(iteration) for run in self.runs)

    @property
    def seconds(self) -> float:
        return self.seconds_until(self.entry.steps)


def train(entry: Entry, seed: int, args: argparse.Namespace, evaluations: int) -> Run:
    flags = [*entry.flags.split(), f"--train-iters={entry.steps}", f"--lr={entry.rate}"]
    flags += [f"--min-lr={entry.rate * entry.final_share}", f"--seed={seed}"]
    flags += [f"--threads={args.threads}", f"--eval-iters={-1 if evaluations else 0}"]
    if entry.steps <= 100:
        flags.append("--lr-warmup-iters=0")
    interval = str(-(-entry.steps // max(1, evaluations)))
    command: list[str | Path] = [program_path(args.kind), "--data-path", args.data]
    if entry.is_peer:
        command = [sys.executable, Path(__file__).with_name("learner.py"), args.data, interval]
    else:
        flags += ["--eval-interval", interval, *(["--split=90,10,0"] if args.kind == "gpt" else [])]
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder) / "metrics.jsonl"
        output_of(*command, *flags, *args.flags, "--metrics-file", metrics)
        rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    scores = [row for row in rows if row["split"] == "valid"]
    return Run(
        [row["step_seconds"] for row in rows if row["split"] == "train"],
        {row["iteration"]: row["loss"] for row in scores},
        scores[-1].get("accuracy") if scores else None,
    )


def start_seconds(entry: Entry, args: argparse.Namespace) -> float:
    """A whole run of one step, with nothing in the compiler's cache."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=args.scratch)
    start = time.perf_counter()
    train(replace(entry, steps=1), SEEDS[0], args, evaluations=0)
    return time.perf_counter() - start


def measure(entries: list[Entry], args: argparse.Namespace) -> list[Result]:
    results = [Result(entry, start_seconds(entry, args), []) for entry in entries]
    for seed in args.seeds or SEEDS:
        for result in results:
            print(f"seed {seed}: {result.entry.name}", file=sys.stderr)
            result.runs.append(train(result.entry, seed, args, EVALUATIONS))
    return results


def print_table(results: list[Result]) -> None:
    target, ours = results[:2]
    print(
        "| trainer | rate | steps | final loss of each seed | mean | training, s | time ratio "
        "| start, s | in all, s | time ratio |"
    )
    print("| --- | ---: | ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for result in results:
        entry, total = result.entry, result.seconds + result.start_seconds
        losses = ", ".join(f"{run.loss:.3f}" for run in result.runs)
        accuracies = [run.accuracy for run in result.runs if run.accuracy is not None]
        accuracy = f" ({mean(accuracies):.1%})" if accuracies else ""
        print(
            f"| {entry.name} | {entry.rate:g} | {entry.steps:,} | {losses} "
            f"| {result.loss:.3f}{accuracy} | {result.seconds:#.3g} "
            f"| **{result.seconds / ours.seconds:.2f}x** | {result.start_seconds:#.3g} "
            f"| {total:#.3g} | {total / (ours.seconds + ours.start_seconds):.2f}x |"
        )
    above = [result.entry.name for result in results if result.loss > target.loss]
    print(f"\n- The target is {target.loss:.3f}. Above it: {'; '.join(above) or 'none'}.")


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure  # takes a second

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for result in results:
        iterations = list(result.runs[0].losses)
        axes.plot(
            [result.seconds_until(iteration) for iteration in iterations],
            [mean(run.losses[iteration] for run in result.runs) for iteration in iterations],
            "o--" if result.entry.is_peer else "o-",
            markersize=3,
            label=result.entry.name.replace("`", ""),
        )
    axes.axhline(results[0].loss, color="grey", linewidth=0.8, label="target")
    axes.set(xlabel="seconds of training", ylabel="validation loss", xlim=0)
    axes.legend()
    figure.savefig(path, dpi=110)


def tune(entries: list[Entry], args: argparse.Namespace) -> None:
    factors = (0.7, 1, 1.4)
    print(f"| trainer | steps | rate | {' | '.join(f'x {factor}' for factor in factors)} |")
    print("| --- | ---: | ---: |" + " ---: |" * len(factors))
    for entry in entries:
        losses = [
            mean(
                train(replace(entry, rate=factor * entry.rate), seed, args, evaluations=1).loss
                for seed in args.seeds or TUNING_SEEDS
            )
            for factor in factors
        ]
        cells = " | ".join(f"{loss:.3f}" for loss in losses)
        print(f"| {entry.name} | {entry.steps:,} | {entry.rate:g} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("kind", choices=ENTRIES)
    parser.add_argument("data", type=Path, help="tinyshakespeare.txt, or Fashion-MNIST's folder")
    parser.add_argument("--tune", action="store_true", help="try three rates for each entry")
    parser.add_argument("--only", nargs="+", help="the entries whose names have one of these words")
    parser.add_argument("--seeds", nargs="+", type=positive, help=f"default: {SEEDS}")
    parser.add_argument("--length", type=float, default=1, help="a factor for all entries' steps")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--plot", type=Path, help="a picture to write, of loss against time")
    add_model_flags(parser)
    args = parser.parse_args()
    entries = [
        replace(entry, steps=max(1, round(args.length * entry.steps)))
        for entry in ENTRIES[args.kind]
        if not args.only or any(word in entry.name for word in args.only)
    ]
    if len(entries) < (1 if args.tune else 2):
        parser.error("--only leaves too few entries")
    try:
        with tempfile.TemporaryDirectory() as args.scratch:
            if args.tune:
                tune(entries, args)
                return
            results = measure(entries, args)
        print_table(results)
        if args.plot:
            draw(results, args.plot)
    except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
