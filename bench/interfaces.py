"""Times each interface beside the tool that a user would otherwise take, at two sizes.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin), and the text is
tinyshakespeare.txt in $VITPAR_TEST_DATA.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from contenders import BenchmarkError, output_of, timed
from interface_jobs import JOBS, VITPAR, Job, Place
from interface_peers import LATE_IMPORTS, keep_quiet, seconds_of
from published import PAUSE_SECONDS, folder_of, run

Result = TypeVar("Result", float, tuple[float, int])

SCALES = (1, 10)
RESOLUTION_SECONDS = 0.02  # by which a program's start varies
# Each turn of a peer is a new process, as each of vitpar's is, but one that has done its imports.
PEERS = multiprocessing.get_context("forkserver")


def best_of(rounds: int, output: Path, turn: Callable[[], Result]) -> Result:
    """One side takes all its turns in a row. A virtual machine is slow to hand out memory that has
    lain free, so in alternating turns each side would depend on what the other had just freed."""
    time.sleep(PAUSE_SECONDS)
    results = []
    for _ in range(rounds):
        output.mkdir()
        results.append(turn())
        shutil.rmtree(output)
    return min(results)


def measure(job: Job, output: Path, rounds: int, start: float) -> tuple[float, float, float]:
    """vitpar's seconds after its start-up, its peak bytes, and the peer's seconds."""

    def peer_turn() -> float:
        with PEERS.Pool(1) as process:
            return process.apply(seconds_of, (job.peer,))

    seconds, peak = best_of(rounds, output, lambda: timed(*job.command))
    return max(seconds - start, RESOLUTION_SECONDS), peak, best_of(rounds, output, peer_turn)


def print_row(make: Callable[[Place, int], Job], args: argparse.Namespace, start: float) -> None:
    text = Path(os.environ.get("VITPAR_TEST_DATA", ""), "tinyshakespeare.txt")
    if not text.is_file():
        raise BenchmarkError("needs tinyshakespeare.txt in the folder that VITPAR_TEST_DATA names")
    jobs, results = [], []
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            place = Place(Path(folder), folder_of(args.model), text.read_text())
            jobs.append(make(place, scale))
            os.sync()
            results.append(measure(jobs[-1], place.output, args.rounds, start))
    (small, small_bytes, _), (large, large_bytes, _) = results
    speeds = ", ".join(f"**{theirs / ours:.3g}x**" for ours, _, theirs in results)
    print(
        f"| {jobs[0].interface} | {jobs[0].size} | {jobs[0].peer_name} | {small:.2f}, {large:.2f} "
        f"| {speeds} | {small_bytes / 2**20:,.0f}, {large_bytes / 2**20:,.0f} |",
        flush=True,
    )


def print_table(args: argparse.Namespace) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    PEERS.set_forkserver_preload(["interface_peers", *LATE_IMPORTS])
    keep_quiet()
    start = min(timed(VITPAR, "--version")[0] for _ in range(9))
    print(output_of(VITPAR, "--version"))
    print("| interface | the smaller job | peer | vitpar, s | vitpar's speed | vitpar, MiB |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    for name in args.jobs:
        print_row(JOBS[name], args, start)
    print(f"\n- Each pair of figures is for the job and for {SCALES[1]} times as much.")
    print(
        f"- The times leave out vitpar's {start:.2f} s of loading libraries, and Python's imports."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="default: all")
    run(parser, print_table, rounds=3)


if __name__ == "__main__":
    main()
