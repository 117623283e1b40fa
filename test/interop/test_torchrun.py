"""pretrain_gpt as workers of the real torchrun."""

import os
import signal
import sys
from contextlib import ExitStack

import pytest
import yaml

from jobs import assert_is_the_run_of_nproc, free_port, gpt, ranks_writing, started, wait_for_rows
from programs import built, run

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]


@pytest.fixture
def torchrun():
    return [
        *TORCHRUN,
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]


def test_gives_the_losses_of_nproc(tmp_path, torchrun):
    run(*torchrun, *gpt("--metrics-file", tmp_path / "torchrun.jsonl"))
    assert_is_the_run_of_nproc(tmp_path / "torchrun.jsonl")


def test_the_self_test_writes_figures_that_python_reads(tmp_path, torchrun):
    path = tmp_path / "figures.yaml"
    # Ranks on one core are not judged, so no timing can fail the test.
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    run(*torchrun, *one_core, built("bin/vitpar"), "selftest", "--device", "cpu", "--output", path)

    figures = yaml.safe_load(path.read_text())
    assert figures["result"] == "passed"
    assert figures["job"] == {"ranks": 2, "nodes": 1, "device": "cpu", "backend": "gloo"}
    assert [rank["shares_device"] for rank in figures["ranks"]] == [True, True]
    rates = [rank["matrix_flops_per_second"]["fp32"] for rank in figures["ranks"]]
    assert figures["matrix_flops_per_second"]["fp32"]["least"] == min(rates) > 0
    # Between two ranks, an all-reduce sends the message once, and an all-gather half of it.
    on_link = {
        row["name"]: row["bus_bytes_per_second"] / row["bytes_per_second"]
        for row in figures["collectives"]
    }
    assert on_link["all_reduce"] == pytest.approx(1, rel=2e-3)
    assert on_link["all_gather"] == pytest.approx(0.5, rel=2e-3)


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_two_agents_resume_after_a_worker_is_killed(tmp_path, backend):
    metrics, folder = tmp_path / "torchrun.jsonl", tmp_path / "checkpoints"
    job = [
        "--nnodes",
        2,
        "--max-restarts",
        3,
        "--rdzv-backend",
        backend,
        "--local-addr",
        "127.0.0.1",
    ]
    job += ["--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
    saving = ["--save", folder, "--load", folder, "--save-interval", 10, "--metrics-file", metrics]
    command = gpt("--train-iters", 400, "--distributed-timeout-minutes", 1, *saving)
    logs = [tmp_path / f"agent{node}.log" for node in range(2)]
    with ExitStack() as stack:
        agents = [
            stack.enter_context(started(log, *TORCHRUN, *job, "--node-rank", node, *command))
            for node, log in enumerate(logs)
        ]
        wait_for_rows(metrics, 40)
        os.kill(ranks_writing(metrics)[-1], signal.SIGKILL)
        assert [agent.wait(150) for agent in agents] == [0, 0]
    assert "resuming from" in "".join(log.read_text() for log in logs)
    assert_is_the_run_of_nproc(metrics, "--train-iters", 400)


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(["--no-such-flag"], id="unknown"),
        pytest.param(["--global-batch-size", "9"], id="wrong-for-two-ranks"),
    ],
)
def test_a_wrong_flag_is_reported_once(torchrun, wrong):
    done = run(*torchrun, *gpt(*wrong), check=False)

    assert done.returncode != 0
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert len(errors) == 1, done.stderr
    assert errors[0].count("error:") == 1, done.stderr
    assert wrong[0] in errors[0]
