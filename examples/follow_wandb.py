"""Sends the rows of a --metrics-file to Weights & Biases as they are written.

    pretrain_gpt ... --metrics-file metrics.jsonl &
    python follow_wandb.py metrics.jsonl --pid $!

wandb's own variables apply, such as WANDB_PROJECT and WANDB_MODE.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wandb


def is_running(pid: int | None) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def follow(path: Path, pid: int | None) -> Iterator[dict[str, Any]]:
    """A trainer that starts moves an earlier file away, or cuts it back to its checkpoint."""
    done, last = 0, b""
    while True:
        running = is_running(pid)
        if path.exists():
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
