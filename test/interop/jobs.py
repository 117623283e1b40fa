"""A small run to start in every way, and watching jobs while they run."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from programs import built, metrics_rows, run

# No --global-batch-size: it is then a microbatch per rank, which shows that the ranks have met.
FLAGS = """
    --num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16 --vocab-size 37
    --mock-data --micro-batch-size 3 --train-iters 5 --lr 1e-3 --eval-iters 0
    --fp64 --device cpu --threads 1
""".split()


def gpt(*flags):
    return [built("bin/pretrain_gpt"), *FLAGS, *flags]


def losses(path):
    return [row["loss"] for row in metrics_rows(path, "train")]


def assert_is_the_run_of_nproc(metrics, *flags):
    expected = metrics.with_name("nproc.jsonl")
    run(*gpt(*flags), "--nproc", 2, "--metrics-file", expected)
    assert losses(metrics) == losses(expected)


def need_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"needs {name}"
    )


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def wait_for_rows(metrics, count):
    wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= count)


@contextmanager
def started(log, *command):
    with log.open("w") as file:
        process = subprocess.Popen(
            [str(word) for word in command], stdout=file, stderr=file, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        print(log.read_text()[-3000:])


def ranks_writing(metrics):
    """The trainers whose command line names that file."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            words = path.read_text().split("\0")
            if Path(words[0]).name == "pretrain_gpt" and str(metrics) in words:
                found.append(int(path.parent.name))
    return found


def listening_addresses(pid):
    """Without those of its launcher, which MPICH's processes inherit."""
    parent = Path(f"/proc/{pid}/stat").read_text().split()[3]
    own, inherited = (
        {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{each}/fd").iterdir()}
        for each in (pid, parent)
    )
    sockets = own - inherited
    tables = "".join(Path(f"/proc/{pid}/net/{name}").read_text() for name in ("tcp", "tcp6"))
    rows = [line.split() for line in tables.splitlines()]
    return {r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets}
