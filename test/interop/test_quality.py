"""The tiny presets learn real data about as well as PyTorch does with the same recipes."""

import os
from pathlib import Path

import pytest

from programs import built, metrics_rows, run

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def find_data(name):
    folder = os.environ.get("VITPAR_TEST_DATA")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def final_evaluation(folder, program, *flags):
    metrics = folder / "metrics.jsonl"
    run(built(program), *flags, "--metrics-file", metrics, timeout=1800)
    row = metrics_rows(metrics, "valid")[-1]
    assert row["iteration"] == metrics_rows(metrics, "train")[-1]["iteration"]
    return row


def test_gpt_tiny_learns_shakespeare(tmp_path, capsys):
    text = find_data("tinyshakespeare.txt")
    if text is None:
        pytest.skip("needs tinyshakespeare.txt in the folder that VITPAR_TEST_DATA names")
    flags = ["--preset", "gpt-tiny", "--data-path", text, "--eval-iters", -1]
    loss = final_evaluation(tmp_path, "bin/pretrain_gpt", *flags)["loss"]
    with capsys.disabled():
        print(f"\ngpt-tiny on Shakespeare: validation loss {loss:.4f}")
    assert loss <= 1.95


def test_vit_tiny_learns_fashion_mnist(tmp_path, capsys):
    images = find_data("fashion-mnist") or DEBIAN_FASHION_MNIST
    if not images.is_dir():
        pytest.skip(
            "needs fashion-mnist/ in the folder that VITPAR_TEST_DATA names, "
            "or Debian's package dataset-fashion-mnist"
        )
    flags = ["--preset", "vit-tiny", "--data-path", images, "--eval-iters", -1]
    accuracy = final_evaluation(tmp_path, "bin/pretrain_vit", *flags)["accuracy"]
    with capsys.disabled():
        print(f"\nvit-tiny on Fashion-MNIST: accuracy {accuracy:.2%}")
    assert accuracy >= 0.85
