"""Ramps of the global batch and WSD's learning rates, against megatron-core's own classes."""

import random
from types import SimpleNamespace

import pytest
from megatron.core.num_microbatches_calculator import RampupBatchsizeNumMicroBatchesCalculator
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler

from programs import built, metrics_rows, run

MODEL = "--num-layers 1 --hidden-size 4 --num-attention-heads 1 --seq-length 2 --mock-data"


@pytest.mark.parametrize("style", ["exponential", "linear", "cosine", "minus_sqrt"])
def test_a_ramp_under_wsd_is_megatrons(tmp_path, style):
    draws = random.Random(style)
    start, increment, increments = draws.randint(1, 3), draws.randint(1, 2), draws.randint(3, 7)
    full, ramp = start + increment * increments, draws.randint(60, 200)
    warmup, final_decay, decay_end, samples = draws.randint(5, 40), draws.randint(90, 300), 400, 450
    flags = (
        f"{MODEL} --eval-iters 0 --micro-batch-size 1 --global-batch-size {full} "
        f"--rampup-batch-size {start} {increment} {ramp} --train-samples {samples} "
        f"--lr 0.01 --min-lr 0.001 --lr-warmup-init 0.002 --lr-warmup-samples {warmup} "
        f"--lr-decay-style WSD --lr-decay-samples {decay_end} --lr-wsd-decay-style {style} "
        f"--lr-wsd-decay-samples {final_decay}"
    )
    run(built("bin/pretrain_gpt"), *flags.split(), "--metrics-file", tmp_path / "metrics.jsonl")

    sizes = RampupBatchsizeNumMicroBatchesCalculator(full, 1, 1, False, 0, start, increment, ramp)
    group = {}
    rates = OptimizerParamScheduler(
        SimpleNamespace(param_groups=[group]),
        init_lr=0.002,
        max_lr=0.01,
        min_lr=0.001,
        lr_warmup_steps=warmup,
        lr_decay_steps=decay_end,
        lr_decay_style="WSD",
        start_wd=0,
        end_wd=0,
        wd_incr_steps=samples,
        wd_incr_style="constant",
        wsd_decay_steps=final_decay,
        lr_wsd_decay_style=style,
    )
    expected, consumed = [], 0
    while consumed + (size := sizes.get_current_global_batch_size()) <= samples:
        consumed += size
        expected.append((size, consumed, pytest.approx(group["lr"], rel=1e-14, abs=0)))
        rates.step(size)
        sizes.update(consumed, consistency_check=True)
    rows = metrics_rows(tmp_path / "metrics.jsonl", "train")
    assert [(r["global_batch_size"], r["consumed_samples"], r["lr"]) for r in rows] == expected


def test_gpt3s_ramp_ends_where_megatrons_does():
    sizes = RampupBatchsizeNumMicroBatchesCalculator(1536, 1, 1, False, 0, 16, 16, 5859375)
    iterations = consumed = 0
    while (size := sizes.get_current_global_batch_size()) < 1536:
        iterations += 1
        consumed += size
        sizes.update(consumed, consistency_check=True)
    flags = (
        f"{MODEL} --dry-run --lr 1 --global-batch-size 1536 --rampup-batch-size 16 16 5859375 "
        "--train-samples 146484375"
    )
    text = run(built("bin/pretrain_gpt"), *flags.split()).stdout
    assert f"is 1536 from iteration {iterations + 1} on" in text
    assert f"\n{iterations + (146484375 - consumed) // 1536} iterations of" in text
