"""Sends the rows of a --metrics-file to Weights & Biases as they are written.

    pretrain_gpt ... --metrics-file metrics.jsonl &
    python follow_wandb.py metrics.jsonl --pid $!

wandb's own variables apply, such as WANDB_PROJECT and WANDB_MODE.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wandb


def start_of(pid: int | None) -> float | None:
    """The time at which the process started, if it is running."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return None if fields[0] == "Z" else time.time() - age


def follow(path: Path, pid: int | None) -> Iterator[dict[str, Any]]:
    """A trainer that starts moves an earlier file away, or cuts it back to its checkpoint."""
    done, last = 0, b""
    started = start_of(pid) or 0
    while True:
        running = start_of(pid) is not None
        if path.exists() and path.stat().st_mtime >= started:
            with path.open("rb") as file:
                file.seek(done - len(last))
                if file.read(len(last)) != last:
                    done, last = file.seek(0), b""
                for line in file:
                    if line.endswith(b"\n"):
                        done, last = done + len(line), line
                        yield json.loads(line)
        if not running:
            return
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("metrics", type=Path)
    parser.add_argument(
        "--pid", type=int, help="follow until this process ends; default: read once"
    )
    args = parser.parse_args()
    if args.pid is None and not args.metrics.is_file():
        parser.error(f"there is no file {args.metrics}")
    with wandb.init() as run:
        run.define_metric("*", step_metric="iteration")
        for row in follow(args.metrics, args.pid):
            row.pop("run", None)
            split, iteration = row.pop("split"), row.pop("iteration")
            run.log({"iteration": iteration} | {f"{split}/{key}": row[key] for key in row})


if __name__ == "__main__":
    main()
