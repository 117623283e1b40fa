"""What the benchmarks on a published model share: its folder, and their command line."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

from contenders import BenchmarkError, positive

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = """config.json generation_config.json model.safetensors tokenizer.json
    tokenizer_config.json""".split()
# OpenMP's threads spin for up to 0.2 s after their last work.
PAUSE_SECONDS = 0.25
USUAL = "default: %(default)s"


def folder_of(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    paths = [hf_hub_download(model, name) for name in FILES]
    return Path(paths[0]).parent


def run(
    parser: argparse.ArgumentParser, print_table: Callable[[argparse.Namespace], None], rounds: int
) -> None:
    """Adds the common flags to a benchmark's own, and runs it."""
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder; {USUAL}")
    parser.add_argument("--rounds", type=positive, default=rounds, help=USUAL)
    parser.add_argument("--threads", type=positive, default=cores, help=USUAL)
    try:
        print_table(parser.parse_args())
    except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")
