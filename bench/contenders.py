"""The processes that the benchmark times, one turn at a time."""

import argparse
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

from options import Kind

TIMEOUT_SECONDS = 1200


class BenchmarkError(Exception):
    pass


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flags",
        type=str.split,
        default=[],
        help="more flags for both sides, which win, as in --flags='--hidden-size 512'",
    )


def has_bf16(device: str) -> bool:
    features = set(Path("/proc/cpuinfo").read_text().split())
    return device == "cuda" or not features.isdisjoint({"avx512_bf16", "amx_bf16", "bf16"})


def program_path(kind: Kind) -> Path:
    build = Path(os.environ.get("VITPAR_BUILD_DIR") or Path(__file__).parent.parent / "build")
    program = build.resolve() / "bin" / f"pretrain_{kind}"
    if not program.is_file():
        raise BenchmarkError(f"{program} is missing; run `make build`, or set VITPAR_BUILD_DIR")
    return program


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if done.returncode != 0:
        raise BenchmarkError(f"{command[0]} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def timed(*command: str | Path) -> tuple[float, int]:
    """The seconds that a program takes, and the most anonymous memory that it was seen to hold."""
    start, peak = time.perf_counter(), 0
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    child = os.posix_spawn(command[0], list(map(str, command)), os.environ, file_actions=quiet)
    while (ended := os.waitpid(child, os.WNOHANG))[0] == 0:
        fields = Path(f"/proc/{child}/status").read_text().partition("RssAnon:")[2].split()
        peak = max(peak, 1024 * int(fields[0]) if fields else 0)
        time.sleep(0.005)
    if ended[1] != 0:
        raise BenchmarkError(f"{command[0]} failed")
    return time.perf_counter() - start, peak


class Contender:
    def __init__(self) -> None:
        self.rounds: list[list[float]] = []  # the seconds of each timed step
        self.peak_memory_bytes = 0

    def take_turn(self, steps: int) -> None:
        raise NotImplementedError

    @property
    def step_seconds(self) -> float:
        return median(seconds for turn in self.rounds for seconds in turn)

    @property
    def best_seconds(self) -> float:
        return min(seconds for turn in self.rounds for seconds in turn)

    @property
    def spread(self) -> float:
        """The range of the rounds' medians, as a fraction of the overall median."""
        medians = [median(turn) for turn in self.rounds]
        return (max(medians) - min(medians)) / self.step_seconds


class Vitpar(Contender):
    """The real trainer, started and warmed up afresh for each turn."""

    def __init__(self, kind: Kind, flags: list[str], warmup: int) -> None:
        super().__init__()
        self.program = program_path(kind)
        self.flags = flags
        self.warmup = warmup
        self.rows: list[dict[str, Any]] = []  # the metrics of every timed step

    def take_turn(self, steps: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            metrics = Path(folder) / "metrics.jsonl"
            length = f"--train-iters={self.warmup + steps}"
            output_of(self.program, *self.flags, length, "--metrics-file", metrics)
            rows = [json.loads(line) for line in metrics.read_text().splitlines()]
        if len(rows) != self.warmup + steps or any(row["skipped"] for row in rows):
            raise BenchmarkError(f"{self.program} did not make {self.warmup + steps} updates")
        self.rows += rows[self.warmup :]
        self.rounds.append([row["step_seconds"] for row in rows[self.warmup :]])
        self.peak_memory_bytes = max(self.peak_memory_bytes, rows[-1]["peak_memory_bytes"])

    @property
    def waiting_share(self) -> float:
        """The share of the timed steps that went into waiting for data."""
        waited = sum(row["data_seconds"] for row in self.rows)
        return waited / sum(row["step_seconds"] for row in self.rows)


class Worker(Contender):
    """A script like worker.py, which sleeps between its turns and so warms up only once."""

    def __init__(self, mode: str, kind: Kind, flags: list[str], script: str = "worker.py") -> None:
        super().__init__()
        self.mode = mode
        self.answer: dict[str, Any] = {}  # the latest
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name(script), mode, kind, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def request(self, steps: int) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(b"%d\n" % steps)

    def wait(self) -> None:
        assert self.process.stdout is not None
        if not select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            raise BenchmarkError(f"the {self.mode} worker took more than {TIMEOUT_SECONDS} s")
        line = self.process.stdout.readline()
        if not line:
            hint = "; --no-compile leaves it out" if self.mode == "compiled" else ""
            raise BenchmarkError(f"the {self.mode} worker failed{hint}")
        self.answer = json.loads(line)

    def take_turn(self, steps: int) -> None:
        self.request(steps)
        self.wait()
        self.rounds.append(self.answer["seconds"])
        self.peak_memory_bytes = self.answer["peak_memory_bytes"]

    def close(self) -> None:
        """The end of its input ends a worker, unless it is in the middle of a turn."""
        try:
            self.process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def race(
    ours: Iterable[Vitpar], modes: Iterable[str], script: str, flags: list[str], rounds: int
) -> dict[str, Worker]:
    """Starts a worker of the script in each mode, and has everybody time a step in each round."""
    contenders: list[Contender] = [*ours]
    peers = {}
    with ExitStack() as stack:
        for mode in modes:
            peers[mode] = stack.enter_context(closing(Worker(mode, "gpt", flags, script)))
            peers[mode].request(3)
            peers[mode].wait()
        for index in range(rounds):
            print(f"round {index + 1} of {rounds}", file=sys.stderr)
            for contender in (*contenders, *peers.values()):
                contender.take_turn(1)
    return peers
