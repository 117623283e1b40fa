"""The benchmark runs and counts correctly. Speed is not judged here."""

import sys

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cases import CASES, COMMON_FLAGS, step_flops
from options import parse_options
from programs import ROOT, run
from trainer import Trainer
from worker import mock_batch


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_flop_formula_agrees_with_pytorch_counter(case):
    small = "--num-layers 2 --hidden-size 48 --seq-length 16 --micro-batch-size 2"
    small += " --img-h 32 --img-w 48"
    options = parse_options(case.kind, f"{COMMON_FLAGS} {case.flags} {small}".split())
    trainer = Trainer(options)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trainer.backward(*mock_batch(options))

    # Plain attention also computes the half that a causal mask hides.
    counts = counter.get_flop_counts()["Global"]
    masked = counts[torch.ops.aten.bmm] // 2 if case.kind == "gpt" else 0
    assert step_flops(options) == counter.get_total_flops() - masked


def test_table_has_the_ratio_of_its_own_rates():
    flags = ["--cases", "gpt-small", "--rounds", 1, "--threads", 1, "--no-compile"]
    output = run(sys.executable, ROOT / "bench/run.py", *flags, timeout=300).stdout

    lines = [line.split("|")[1:-1] for line in output.splitlines() if line.startswith("|")]
    header, _, *body = ([cell.strip(" *x").replace(",", "") for cell in line] for line in lines)
    vitpar, eager, _ = (dict(zip(header, cells, strict=True)) for cells in body)
    assert (vitpar["trainer"], eager["trainer"]) == ("vitpar", "PyTorch eager")
    ratio = float(vitpar["tokens/s"]) / float(eager["tokens/s"])
    assert float(eager["vitpar's speed"]) == pytest.approx(ratio, rel=0.01, abs=0.01)


def test_zero_table_has_each_stage_beside_its_peer():
    output = run(sys.executable, ROOT / "bench/zero.py", "--rounds", 1, timeout=300).stdout

    rows = [[cell.strip(" *x") for cell in line.split("|")[1:-1]] for line in output.splitlines()]
    assert [row[3] for row in rows[2:]] == ["DDP", "DDP", "FSDP2", "FSDP2"]
    for row in rows[2:]:
        assert float(row[6]) == pytest.approx(float(row[4]) / float(row[1]), abs=0.02)


def test_pipeline_table_has_both_sides_and_the_idle_shares():
    flags = ["--rounds", 1, "--peers", "ZBVZeroBubble"]
    output = run(sys.executable, ROOT / "bench/pipeline.py", *flags, timeout=300).stdout

    _, _, plain, zero_bubble, peer = (line.split("|")[1:-1] for line in output.splitlines())
    assert "ScheduleZBVZeroBubble" in peer[0]
    speed = float(plain[1]) / float(zero_bubble[1])
    assert float(zero_bubble[2].strip(" *x")) == pytest.approx(speed, abs=0.02)
    assert all(0 < float(cell.strip(" %")) < 100 for cell in zero_bubble[4:])
