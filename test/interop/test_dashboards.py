"""TensorBoard's and Weights & Biases' own code, on what a run has logged."""

import json
import os
import shutil
import sys

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from wandb.proto.wandb_internal_pb2 import Record

from jobs import gpt, started
from programs import ROOT, metrics_rows, run


def test_tensorboard_reads_the_values_of_a_resumed_run(tmp_path):
    metrics, folder = tmp_path / "metrics.jsonl", tmp_path / "checkpoints"
    command = gpt(
        "--tensorboard-dir", tmp_path / "events", "--metrics-file", metrics, "--eval-iters", 1
    )
    run(*command, "--save", folder, "--exit-interval", 2)
    command = [*command, "--save", folder, "--load", folder]
    run(*command, "--exit-interval", 4)
    shutil.rmtree(folder / "iter_0000004")  # as a job that is killed before it saves
    run(*command)

    events = EventAccumulator(str(tmp_path / "events")).Reload()
    for tag, split, key in [
        ("lm loss", "train", "loss"),
        ("grad-norm", "train", "grad_norm"),
        ("learning-rate", "train", "lr"),
        ("iteration-time", "train", "step_seconds"),
        ("lm loss validation", "valid", "loss"),
    ]:
        expected = [
            (row["iteration"], np.float32(row[key])) for row in metrics_rows(metrics, split)
        ]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected
    assert len(events.Scalars("lm loss")) == 5


def test_tensorboard_shows_every_run_of_a_folder(tmp_path):
    def losses(name, *flags):
        metrics = tmp_path / f"{name}.jsonl"
        run(*gpt("--tensorboard-dir", tmp_path / "events", "--metrics-file", metrics, *flags))
        return [np.float32(row["loss"]) for row in metrics_rows(metrics, "train")]

    start = losses("first", "--save", tmp_path / "a", "--exit-interval", 2)
    second = losses("second", "--seed", 5)
    first = losses("first", "--save", tmp_path / "a", "--load", tmp_path / "a")
    branch = losses("branch", "--load", tmp_path / "a/iter_0000002", "--weight-decay", 10)

    runs = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "events")).Reload()
    shown = {name: [event.value for event in runs.Scalars(name, "lm loss")] for name in runs.Runs()}
    assert shown == {".": first, "run-2": second, "run-3": start + branch}
    assert len(first) == len(second) == len(start + branch) == 5


def history_of(path):
    """The rows in a file of wandb's, which is a LevelDB log after a header of 7 bytes."""
    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record += data[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # whole, or the last part
            items, record = Record.FromString(record).history.item, b""
            if items:
                yield {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}


def test_wandb_takes_the_rows_while_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    metrics = tmp_path / "metrics.jsonl"
    metrics.write_text('{"split": "train", "iteration": 1, "loss": 9}\n')  # an earlier run's
    os.utime(metrics, (0, 0))
    slowly = ["sh", "-c", 'sleep 8; exec "$@"', "sh"]
    with started(
        tmp_path / "log", *slowly, *gpt("--train-iters", 1000, "--metrics-file", metrics)
    ) as trainer:
        run(sys.executable, ROOT / "examples/follow_wandb.py", metrics, "--pid", trainer.pid)
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    expected = [(row["iteration"], row["loss"]) for row in metrics_rows(metrics, "train")]
    assert len(expected) == 1000
    assert [(row["iteration"], row["train/loss"]) for row in history_of(file)] == expected
