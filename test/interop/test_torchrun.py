"""pretrain_gpt as two workers of the real torchrun."""

import socket
import sys

import pytest

from programs import built, metrics_rows, run

# No --global-batch-size: it is then a microbatch per rank, which shows that the ranks have met.
FLAGS = """
    --num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16 --vocab-size 37
    --mock-data --micro-batch-size 3 --train-iters 5 --lr 1e-3 --eval-iters 0
    --fp64 --device cpu --threads 1
"""


@pytest.fixture
def torchrun(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = f"--no-python --nnodes 1 --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    return [sys.executable, "-m", "torch.distributed.run", *job.split()]


def test_gives_the_losses_of_nproc(tmp_path, torchrun):
    command = [built("bin/pretrain_gpt"), *FLAGS.split()]
    run(*command, "--nproc", 2, "--metrics-file", tmp_path / "nproc.jsonl")
    run(*torchrun, *command, "--metrics-file", tmp_path / "torchrun.jsonl")

    expected = metrics_rows(tmp_path / "nproc.jsonl", "train")
    actual = metrics_rows(tmp_path / "torchrun.jsonl", "train")
    assert [row["consumed_samples"] for row in actual] == [6, 12, 18, 24, 30]
    assert [row["loss"] for row in actual] == [row["loss"] for row in expected]


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(["--no-such-flag"], id="unknown"),
        pytest.param(["--global-batch-size", "9"], id="wrong-for-two-ranks"),
    ],
)
def test_a_wrong_flag_is_reported_once(torchrun, wrong):
    done = run(*torchrun, built("bin/pretrain_gpt"), *FLAGS.split(), *wrong, check=False)

    assert done.returncode != 0
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert len(errors) == 1, done.stderr
    assert errors[0].count("error:") == 1, done.stderr
    assert wrong[0] in errors[0]
