"""A real Slurm of one node, in a network namespace that has only loopback."""

import os
import socket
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
    wait_until,
)
from programs import ROOT, built, run

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """What goes in front of a command for it to see the cluster."""
    need_root()
    ip, munged, slurmctld, slurmd = map(need_program, ["ip", "munged", "slurmctld", "slurmd"])
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    name = f"vitpar-slurm-{os.getpid()}"
    inside = [ip, "netns", "exec", name, "env", f"SLURM_CONF={folder}/slurm.conf"]
    with ExitStack() as stack:
        if run(ip, "netns", "add", name, check=False).returncode != 0:
            pytest.skip("needs the right to make network namespaces")
        stack.callback(run, ip, "netns", "delete", name)
        run(ip, "-n", name, "link", "set", "lo", "up")
        # With no other IPv4 address than 127.0.0.1, Slurm's calls of getaddrinfo find nothing.
        run(ip, "-n", name, "address", "add", "127.0.0.2/8", "dev", "lo")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge = [munged, "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(started(folder / "munged.log", *munge))
        wait_until((folder / "munge.socket").exists)
        stack.enter_context(started(folder / "slurmctld.log", *inside, slurmctld, "-D"))
        stack.enter_context(started(folder / "slurmd.log", *inside, slurmd, "-D"))
        wait_until(lambda: "idle" in run(*inside, "sinfo", check=False).stdout, 30)
        yield inside


def test_two_jobs_of_srun_share_the_node_on_loopback(slurm, tmp_path):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    srun = [*slurm, "srun", "-n", 2]
    with started(
        tmp_path / "log", *srun, *gpt("--train-iters", 1_000_000, "--metrics-file", first)
    ):
        wait_for_rows(first, 1)
        assert [listening_addresses(pid) for pid in ranks_writing(first)] == [{"0100007F"}] * 2
        run(*srun, *gpt("--metrics-file", second))
    assert_is_the_run_of_nproc(second)


def test_a_batch_script_without_srun_runs_alone(slurm, tmp_path):
    command = " ".join(map(str, gpt()))
    run(*slurm, "sbatch", "--wait", "-n", 2, "-o", tmp_path / "log", "--wrap", command)
    assert "it runs alone" in (tmp_path / "log").read_text()


def test_the_job_script_saves_when_warned_and_goes_on_inside_salloc(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PROGRAM", str(built("bin/pretrain_gpt")))
    monkeypatch.setenv("RUN_DIR", str(tmp_path))
    size = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1"]
    # This node has no GPU to ask for.
    script = tmp_path / "job.sbatch"
    script.write_text(
        (ROOT / "examples/launch/job.sbatch").read_text().replace(" --gpus-per-node=4", "")
    )
    flags = "--train-iters 300 --eval-iters 0 --seq-length 4 --hidden-size 32 --threads 1".split()

    job = run(
        *slurm, "sbatch", "--parsable", *size, "-o", tmp_path / "log", script, *flags
    ).stdout.strip()
    wait_for_rows(tmp_path / "metrics.jsonl", 1)
    run(*slurm, "scancel", "--signal=USR1", job)
    wait_until(lambda: not run(*slurm, "squeue", "--noheader", "-j", job).stdout)
    assert "stopped after iteration" in (tmp_path / "log").read_text()

    again = [*slurm, "salloc", *size, "bash", script, *flags]
    assert "resuming from" in run(*again).stdout
    assert "has finished" in run(*again).stdout
    whole = [
        "--config",
        "examples/gpt_mock.yaml",
        *flags,
        "--metrics-file",
        tmp_path / "nproc.jsonl",
    ]
    run(built("bin/pretrain_gpt"), "--nproc", 2, *whole)
    assert losses(tmp_path / "metrics.jsonl") == losses(tmp_path / "nproc.jsonl")
