"""Finding and running the programs that were built, and reading what they write."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).resolve().parents[2]


def built(name):
    path = Path(os.environ.get("VITPAR_BUILD_DIR") or ROOT / "build").resolve() / name
    if not path.is_file():
        pytest.fail(f"{path} is missing; run `make interop`, or set VITPAR_BUILD_DIR")
    return path


def run(*command, timeout=120, check=True):
    command = [str(word) for word in command]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            # SIGTERM first, which lets a launcher end its workers.
            process.terminate()
            try:
                stdout, stderr = process.communicate(timeout=40)
            finally:
                process.kill()
            pytest.fail(f"{shlex.join(command)}\ntook more than {timeout} s:\n{stdout}{stderr}")
    if check and process.returncode != 0:
        pytest.fail(f"{shlex.join(command)}\nended with {process.returncode}:\n{stdout}{stderr}")
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def metrics_rows(path, split):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return [row for row in rows if row["split"] == split]


def find_data(name):
    folder = os.environ.get("VITPAR_TEST_DATA")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def need_data(name):
    return find_data(name) or pytest.skip(f"needs {name} in the folder that VITPAR_TEST_DATA names")


def shakespeare():
    return need_data("tinyshakespeare.txt")


def hub_file(model, name):
    try:
        return hf_hub_download(model, name)
    except OSError as error:
        pytest.skip(f"needs {name} of {model} from Hugging Face: {error}")


def read_data(folder, kind, *flags):
    """The inputs and the targets of all of a run's train samples."""
    model = "--num-layers 1 --hidden-size 2 --num-attention-heads 1 --lr 0 --global-batch-size 1"
    run(
        built("test/read_data"), kind, folder / "data.pt", *model.split(), "--eval-iters", 0, *flags
    )
    return torch.load(folder / "data.pt", weights_only=False)
