"""The real Open MPI and MPICH, and jobs across two network namespaces."""

import os
import time
from contextlib import ExitStack

import pytest

from jobs import (
    assert_is_the_run_of_nproc,
    gpt,
    listening_addresses,
    losses,
    need_program,
    need_root,
    ranks_writing,
    started,
    wait_for_rows,
)
from programs import ROOT, built, run

ENDLESS = ["--train-iters", 1_000_000]


@pytest.fixture(params=["openmpi", "mpich"])
def mpirun(request):
    allowances = ["--allow-run-as-root", "--oversubscribe"] if request.param == "openmpi" else []
    return [need_program(f"mpirun.{request.param}"), *allowances, "-n", 2]


def test_two_jobs_share_the_machine_on_loopback(tmp_path, mpirun):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    with started(tmp_path / "log", *mpirun, *gpt(*ENDLESS, "--metrics-file", first)):
        wait_for_rows(first, 1)
        assert [listening_addresses(pid) for pid in ranks_writing(first)] == [{"0100007F"}] * 2
        run(*mpirun, *gpt("--metrics-file", second))
    assert_is_the_run_of_nproc(second)


def test_the_self_test_finds_its_ranks(tmp_path, mpirun):
    # Ranks whose threads outnumber the cores are not judged, so no timing can fail the test.
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    flags = ["--device", "cpu", "--output", tmp_path / "figures.yaml"]
    done = run(*mpirun, *one_core, built("bin/vitpar"), "selftest", *flags)
    assert done.stdout.count("2 ranks on 1 node over gloo") == 1


def test_it_wins_over_the_launcher_around_it(tmp_path, mpirun):
    outer = ["env", "RANK=3", "WORLD_SIZE=8", "LOCAL_RANK=3", "TORCHELASTIC_RUN_ID=none"]
    run(*outer, *mpirun, *gpt("--metrics-file", tmp_path / "inner.jsonl"))
    assert_is_the_run_of_nproc(tmp_path / "inner.jsonl")


def test_the_pbs_script_resumes_when_it_is_run_again(tmp_path, monkeypatch):
    (tmp_path / "mpiexec").symlink_to(need_program("mpiexec.mpich"))
    (tmp_path / "hydra_pmi_proxy").symlink_to(need_program("hydra_pmi_proxy"))
    (tmp_path / "nodes").write_text("localhost\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    variables = [f"PBS_NODEFILE={tmp_path}/nodes", f"PBS_O_WORKDIR={ROOT}", "RANKS_PER_NODE=2"]
    variables += [f"PROGRAM={built('bin/pretrain_gpt')}", f"RUN_DIR={tmp_path}/run"]
    script = [
        ROOT / "examples/launch/job.pbs",
        "--train-iters",
        3,
        "--eval-iters",
        0,
        "--seq-length",
        8,
    ]
    assert "stopped after iteration 1" in run("env", *variables, "MINUTES=1e-9", *script).stdout
    assert "resuming from" in run("env", *variables, *script).stdout
    assert "has finished" in run("env", *variables, *script).stdout
    assert len(losses(tmp_path / "run/metrics.jsonl")) == 3


@pytest.fixture
def hosts():
    """The commands that enter two namespaces, whose only link is a cable between them."""
    need_root()
    ip = need_program("ip")
    names = [f"vitpar-{os.getpid()}-{side}" for side in range(2)]
    try:
        for name in names:
            if run(ip, "netns", "add", name, check=False).returncode != 0:
                pytest.skip("needs the right to make network namespaces")
        run(ip, "-n", names[0], *"link add cable type veth peer name cable netns".split(), names[1])
        for side, name in enumerate(names):
            run(ip, "-n", name, "address", "add", f"10.77.0.{side + 1}/24", "dev", "cable")
            for link in ("lo", "cable"):
                run(ip, "-n", name, "link", "set", link, "up")
        yield [[ip, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            run(ip, "netns", "delete", name, check=False)


@pytest.fixture(params=["torchrun", "mpi"])
def ranks(request, hosts, tmp_path):
    (tmp_path / "nodes").write_text("10.77.0.1\n10.77.0.2\n")
    variables = {
        "torchrun": "RANK={} WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_ADDR=10.77.0.1",
        "mpi": "OMPI_COMM_WORLD_RANK={} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=0 "
        f"OMPI_COMM_WORLD_LOCAL_SIZE=1 PBS_NODEFILE={tmp_path}/nodes",
    }[request.param]

    with ExitStack() as stack:

        def start(*flags):
            return [
                stack.enter_context(
                    started(
                        tmp_path / f"{rank}.log",
                        *host,
                        "env",
                        *variables.format(rank).split(),
                        *gpt(*flags),
                    )
                )
                for rank, host in enumerate(hosts)
            ]

        yield start


def test_a_job_spans_two_hosts(tmp_path, ranks):
    metrics = tmp_path / "hosts.jsonl"
    assert [rank.wait(90) for rank in ranks("--metrics-file", metrics)] == [0, 0]
    assert_is_the_run_of_nproc(metrics)


def test_a_cut_link_ends_both_sides(tmp_path, hosts, ranks):
    metrics, timeout, time_to_report = tmp_path / "hosts.jsonl", 9, 10
    both = ranks(*ENDLESS, "--metrics-file", metrics, "--distributed-timeout-minutes", timeout / 60)
    wait_for_rows(metrics, 3)
    run(*hosts[1], need_program("ip"), "link", "set", "cable", "down")
    deadline = time.monotonic() + timeout + time_to_report
    assert [rank.wait(deadline - time.monotonic()) for rank in both] == [1, 1]
    assert "error: rank 1 did not answer" in (tmp_path / "0.log").read_text()
    assert "error: rank 0's machine did not answer" in (tmp_path / "1.log").read_text()
