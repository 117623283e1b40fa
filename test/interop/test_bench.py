"""The benchmark runs and counts correctly. Speed is not judged here."""

import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.flop_counter import FlopCounterMode

from cases import CASES, COMMON_FLAGS, document_length, step_flops
from documents import attend_to_each, block_mask, find_documents
from options import parse_options
from programs import ROOT, run
from trainer import Trainer
from worker import make_trainer, mock_batch

# The tables are the same for any model, and this one's steps take no time.
TINY = "--flags=--num-layers 4 --hidden-size 16 --seq-length 8 --vocab-size 32"


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_flop_formula_agrees_with_pytorch_counter(case):
    small = "--num-layers 2 --hidden-size 192 --seq-length 16 --vocab-size 64 --micro-batch-size 2"
    small += " --img-h 32 --img-w 48 --decoder-num-layers 1 --decoder-hidden-size 64"
    options = parse_options(case.kind, f"{COMMON_FLAGS} {case.flags} {small}".split())
    options = replace(options, reset_attention_mask=False)  # or the count would be a random one
    trainer = Trainer(replace(options, moe_grouped_gemm=False))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trainer.backward(*mock_batch(options))

    # Plain attention also computes the half that a causal mask hides.
    counts = counter.get_flop_counts()["Global"]
    masked = counts[torch.ops.aten.bmm] // 2 if case.kind == "gpt" else 0
    assert step_flops(options) == counter.get_total_flops() - masked


@pytest.mark.parametrize("name", ["experts-8", "experts-64"])
def test_the_peers_with_experts_are_the_same_model(name):
    small = "--num-layers 2 --hidden-size 48 --seq-length 16 --vocab-size 64 --micro-batch-size 2"
    small += " --moe-ffn-hidden-size 8 --init-method-std 0.2"
    options = parse_options("gpt", f"{COMMON_FLAGS} {CASES[name].flags} {small}".split())
    looped = Trainer(replace(options, moe_grouped_gemm=False)).model
    grouped = Trainer(options).model
    weights = looped.state_dict()
    for key in grouped.state_dict().keys() - weights.keys():
        numbered = (key.replace("experts.", f"experts.{i}.") for i in range(options.num_experts))
        weights[key] = torch.stack([weights.pop(one) for one in numbered])
    grouped.load_state_dict(weights)
    batch = mock_batch(options)
    torch.testing.assert_close(grouped(*batch), looped(*batch))

    theirs = make_trainer(options, "transformers-grouped_mm")
    assert theirs.model.model.num_parameters() == sum(map(torch.numel, looped.parameters()))
    assert theirs.backward(*batch).item() == pytest.approx(math.log(64), rel=0.05)


def packed_batch(samples):
    small = f"--seq-length 40 --vocab-size 8 --micro-batch-size {samples}"
    options = parse_options("gpt", f"{CASES['packed'].flags} {small}".split())
    torch.manual_seed(1)
    return options, find_documents(mock_batch(options)[0], options).isolation


def test_document_length_is_that_of_mock_batches():
    options, numbers = packed_batch(4000)
    lengths = (numbers.unsqueeze(1) == numbers.unsqueeze(2)).sum(2)
    assert document_length(options) == pytest.approx(lengths.double().mean().item(), rel=0.02)


def test_both_ways_to_isolate_documents_equal_a_dense_mask():
    _, numbers = packed_batch(3)
    query, key, value = (torch.randn(3, heads, 40, 16) for heads in (4, 2, 2))
    mask = (numbers.unsqueeze(1) == numbers.unsqueeze(2)).tril().unsqueeze(1)
    expected = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
    torch.testing.assert_close(attend_to_each(query, key, value, numbers), expected)
    flexed = flex_attention(query, key, value, block_mask=block_mask(numbers), enable_gqa=True)
    torch.testing.assert_close(flexed, expected)


def test_image_table_has_the_ratio_of_its_own_rates(monkeypatch):
    peer = Path(os.environ.get("DEPS") or ROOT / ".deps", "torchvision")
    if not peer.is_dir():
        pytest.skip("needs torchvision, which `make setup-torchvision` installs")
    monkeypatch.setenv("PYTHONPATH", str(peer))
    output = run(sys.executable, ROOT / "bench/images.py", "--rows", "small", "--rounds", 1).stdout

    lines = [line.split("|")[-3:-1] for line in output.splitlines() if line.startswith("|")]
    ours, *peers = ([cell.strip(" *x").replace(",", "") for cell in line] for line in lines[2:])
    assert len(peers) == 3
    for rate, speed in peers:
        assert float(speed) == pytest.approx(float(ours[0]) / float(rate), rel=0.01, abs=0.01)


def test_table_has_the_ratio_of_its_own_rates():
    flags = ["--cases", "gpt-small", "--rounds", 1, "--launches", 1, "--threads", 1, "--no-compile"]
    output = run(sys.executable, ROOT / "bench/run.py", *flags, TINY, timeout=300).stdout

    lines = [line.split("|")[1:-1] for line in output.splitlines() if line.startswith("|")]
    header, _, *body = ([cell.strip(" *x").replace(",", "") for cell in line] for line in lines)
    vitpar, eager, _ = (dict(zip(header, cells, strict=True)) for cells in body)
    assert (vitpar["trainer"], eager["trainer"]) == ("vitpar", "PyTorch eager")
    ratio = float(vitpar["tokens/s"]) / float(eager["tokens/s"])
    assert float(eager["vitpar's speed"]) == pytest.approx(ratio, rel=0.01, abs=0.01)


def test_zero_table_has_each_stage_beside_its_peer():
    output = run(sys.executable, ROOT / "bench/zero.py", "--rounds", 1, TINY, timeout=300).stdout

    rows = [[cell.strip(" *x") for cell in line.split("|")[1:-1]] for line in output.splitlines()]
    assert [row[3] for row in rows[2:]] == ["DDP", "DDP", "FSDP2", "FSDP2"]
    for row in rows[2:]:
        assert float(row[6]) == pytest.approx(float(row[4]) / float(row[1]), abs=0.02)


def test_time_to_loss_table_has_the_ratios_of_its_own_times(tmp_path):
    flags = ["--only", "vitpar", "--length", 0.02, "--seeds", 1, "--threads", 1]
    command = [sys.executable, ROOT / "bench/time_to_loss.py", "gpt", ROOT / "README.md"]
    output = run(*command, *flags, "--plot", tmp_path / "plot.png").stdout

    lines = [line.split("|")[1:-1] for line in output.splitlines() if line.startswith("|")]
    adam, muon, preset = ([cell.strip(" *x") for cell in line] for line in lines[2:])
    assert [row[2] for row in (adam, muon, preset)] == ["40", "18", "12"]
    assert float(adam[6]) == pytest.approx(float(adam[5]) / float(muon[5]), rel=0.02, abs=0.01)
    assert f"The target is {adam[4]}." in output
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_pipeline_table_has_both_sides_and_the_idle_shares():
    flags = ["--rounds", 1, "--peers", "ZBVZeroBubble", TINY]
    output = run(sys.executable, ROOT / "bench/pipeline.py", *flags, timeout=300).stdout

    _, _, plain, zero_bubble, peer = (line.split("|")[1:-1] for line in output.splitlines())
    assert "ScheduleZBVZeroBubble" in peer[0]
    speed = float(plain[1]) / float(zero_bubble[1])
    assert float(zero_bubble[2].strip(" *x")) == pytest.approx(speed, abs=0.02)
    assert all(0 < float(cell.strip(" %")) < 100 for cell in zero_bubble[4:])
