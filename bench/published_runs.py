"""Compares the model of a step's time with runs that other systems' authors have published.

It needs no GPU. docs/step-time.md has the results, and says where the two tables come from.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from contenders import BenchmarkError, program_path

Row = dict[str, str]
Numbers = NDArray[np.float64]

# The figures of the built-in hardware that a fit scales, in the order of predict_runs.cpp.
CONSTANTS = (
    "matmul and attention rate",
    "time to start an operation",
    "latency within a node",
    "bandwidth within a node",
    "latency of collectives between nodes",
    "bandwidth between nodes",
    "latency of a pipeline's transfers between nodes",
    "cost of overlap",
)
BUILT_IN = (0.0,) * len(CONSTANTS)  # as logarithms of the factors
# The overlap's cost is a share, so it has less room to grow than the others.
BOUNDS = (np.log([0.01] * len(CONSTANTS)), np.log([1000] * (len(CONSTANTS) - 1) + [6]))
# A run that is further than this from its prediction, as a logarithm, pulls on a fit no harder.
OUTLIER = 0.5
# A search offers no layout above this memory of an H100, in the tables' unit.
USABLE_GIB = 0.85 * 79.2

FAMILIES = {
    "gpt": "",
    "llama": "--swiglu --normalization RMSNorm --position-embedding-type rope "
    "--disable-bias-linear",
}
# The variants of the paper on vocabulary parallelism.
VARIANTS = {
    "": "",
    "baseline": "",
    "redis": "--enable-layer-redistribution",
    "vocab-1": "--enable-vocab-parallel --disable-backward-fusion",
    "vocab-2": "--enable-vocab-parallel",
    "interlaced": "--enable-vocab-parallel --use-interlaced-schedule",
}
USUAL_VOCABULARY = 50304


def model_flags(row: Row) -> str:
    is_tied = "untied" not in row["note"] and (row["family"] == "gpt" or "tied" in row["note"])
    return (
        f"--num-layers {row['layers']} --hidden-size {row['hidden']} "
        f"--num-attention-heads {row['heads']} --num-query-groups {row['kv_heads']} "
        f"--ffn-hidden-size {row['ffn']} --vocab-size {row['vocab'] or USUAL_VOCABULARY} "
        f"--seq-length {row['seq']} --hidden-dropout 0 --attention-dropout 0 "
        f"{FAMILIES[row['family']]} {'' if is_tied else '--untie-embeddings-and-output-weights'}"
    )


def layout_flags(row: Row) -> str:
    schedule, _, variant = row["schedule"].partition("/")
    # In a pipeline, FSDP keeps its weights and gradients whole through a step's microbatches.
    zero = row["zero"].replace("fsdp", "3" if row["pp"] == "1" else "1")
    flags = [
        f"--world-size {row['gpus']} --tensor-model-parallel-size {row['tp']} "
        f"--ring-size {row['cp']} --pipeline-model-parallel-size {row['pp']} "
        f"--zero-stage {zero} {VARIANTS[variant]} "
        f"--micro-batch-size {row['micro_batch'] or 1} --global-batch-size {row['global_batch']}"
    ]
    if schedule:
        flags.append(f"--pipeline-schedule {schedule}")
    if row["layers_per_chunk"]:
        flags.append(f"--num-layers-per-virtual-pipeline-stage {row['layers_per_chunk']}")
    if row["recompute"] not in ("", "none"):
        flags.append(f"--recompute-granularity {row['recompute']}")
    # Sequence parallelism came after Narayanan's runs.
    keeps_tokens = row["set"].startswith("narayanan") or "parallelism off" in row["note"]
    if row["tp"] != "1" and not keeps_tokens:
        flags.append("--sequence-parallel")
    # These two systems give the ends of the pipeline fewer layers.
    if row["pp"] != "1" and row["set"] in ("ultrascale", "zero-bubble-t4"):
        flags.append("--enable-layer-redistribution")
    return " ".join(flags)


def flags_of(row: Row) -> str:
    hardware = row["gpu"][:4].lower()
    common = f"--hardware {hardware} --dry-run --mock-data --bf16 --lr 1e-4 --train-iters 10"
    return f"{common} {model_flags(row)} {layout_flags(row)}"


def measured_seconds(row: Row) -> float:
    if row["step_s"]:
        return float(row["step_s"])
    # Megatron's count of FLOPs, which takes attention in full, as a share of a stated peak.
    layers, hidden, vocabulary, tokens, samples, gpus = (
        int(row[key]) for key in ("layers", "hidden", "vocab", "seq", "global_batch", "gpus")
    )
    per_token = layers * hidden * (72 * hidden + 12 * tokens) + 6 * hidden * vocabulary
    if row["tflops_per_gpu"]:
        per_token += (
            6
            * layers
            * hidden
            * (  # what Llama's layers have over GPT's
                3 * int(row["ffn"])
                - 10 * hidden
                + 2 * hidden * int(row["kv_heads"]) // int(row["heads"])
            )
        )
        return per_token * tokens * samples / gpus / (1e12 * float(row["tflops_per_gpu"]))
    peak = 1e12 * float(row["flops_basis"].removeprefix("peak "))
    return per_token * tokens * samples / gpus / (peak * float(row["mfu_pct"]) / 100)


class Runs:
    """The rows whose layouts vitpar can run, with their measured and predicted seconds."""

    def __init__(self, rows: list[Row], process: subprocess.Popen[str]) -> None:
        self.process = process
        verdicts = [self.read_line() for _ in rows]
        self.rows = [row for row, verdict in zip(rows, verdicts, strict=True) if verdict == "ok"]
        for row, verdict in zip(rows, verdicts, strict=True):
            if verdict != "ok":
                print(f"left out a run of {row['model']}: {verdict}", file=sys.stderr)
        self.measured = np.array([measured_seconds(row) for row in self.rows])
        self.predicted = cache(self.predict)

    def read_line(self) -> str:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise BenchmarkError("predict_runs has failed")
        return line.strip()

    def predict(self, log_factors: tuple[float, ...]) -> Numbers:
        print(*np.exp(log_factors), file=self.process.stdin, flush=True)
        return np.array(self.read_line().split(), dtype=float)

    def groups(self, *columns: str) -> dict[tuple[str, ...], NDArray[np.bool_]]:
        keys = [tuple(row[column] for column in columns) for row in self.rows]
        return {key: np.array([own == key for own in keys]) for key in keys}

    def fit(self, rows: NDArray[np.bool_]) -> tuple[float, ...]:
        def errors(log_factors: Numbers) -> Numbers:
            return np.log(self.predicted(tuple(log_factors)) / self.measured)[rows]

        found = least_squares(
            errors, BUILT_IN, bounds=BOUNDS, loss="soft_l1", f_scale=OUTLIER, ftol=1e-3
        )
        return tuple(found.x)


@contextmanager
def open_runs(table: Path) -> Iterator[Runs]:
    with table.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["precision"] != "fp8"]
    program = program_path("gpt").parent.parent / "bench/predict_runs"
    with tempfile.NamedTemporaryFile("w") as flags:
        print(*map(flags_of, rows), sep="\n", file=flags, flush=True)
        with subprocess.Popen(
            [program, flags.name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            yield Runs(rows, process)


def median_error(predicted: Numbers, measured: Numbers) -> float:
    return float(np.median(np.abs(predicted / measured - 1)))


def judge(predicted: Numbers, measured: Numbers) -> list[float]:
    """The first choice's share of the best speed, the rank correlation, and the median error."""
    return [
        measured.min() / measured[predicted.argmin()],
        spearmanr(predicted, measured).statistic,
        median_error(predicted, measured),
    ]


def print_ranking(runs: Runs) -> None:
    scored = "choice ÷ best, rank correlation, error"
    print(f"| job | layouts | fitted: {scored} | of the layouts that fit | not fitted |")
    print("| --- | ---: | --- | --- | --- |")

    def print_row(job: str, layouts: int, scores: Numbers | list[list[float]]) -> None:
        cells = " | ".join("{:.0%}, {:.3f}, {:.0%}".format(*cell) for cell in scores)
        print(f"| {job} | {layouts} | {cells} |", flush=True)

    fits = np.array([float(row["memory_gb"]) <= USABLE_GIB for row in runs.rows])
    scores = []
    for (model, gpus), own in runs.groups("model", "gpus").items():
        fitted, built_in = runs.predicted(runs.fit(~own)), runs.predicted(BUILT_IN)
        cases = (fitted, own), (fitted, own & fits), (built_in, own)
        scores.append([judge(seconds[rows], runs.measured[rows]) for seconds, rows in cases])
        print_row(f"{model} on {gpus}", int(own.sum()), scores[-1])
    print_row("**median job**", len(runs.rows), np.median(scores, axis=0))
    print("\nfitted to all jobs, as factors of the built-in figures:")
    factors = np.exp(runs.fit(np.full(len(runs.rows), True)))
    for name, factor in zip(CONSTANTS, factors, strict=True):
        print(f"  {name}: {factor:.2f}")


def print_errors(runs: Runs) -> None:
    print("\n| set | runs | predicted ÷ measured | error | with that ratio taken out |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for (name,), own in runs.groups("set").items():
        predicted, measured = runs.predicted(BUILT_IN)[own], runs.measured[own]
        ratio = np.median(predicted / measured)
        errors = median_error(predicted, measured), median_error(predicted / ratio, measured)
        print(f"| {name} | {own.sum()} | {ratio:.2f} | {errors[0]:.0%} | {errors[1]:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with ultrascale-runs.csv and published-runs.csv in it"
    )
    folder = parser.parse_args().folder
    try:
        with open_runs(folder / "ultrascale-runs.csv") as runs:
            print_ranking(runs)
        with open_runs(folder / "published-runs.csv") as runs:
            print_errors(runs)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
