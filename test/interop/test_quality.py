"""The tiny presets learn real data about as well as PyTorch does with the same recipes."""

import tarfile
import zipfile
from pathlib import Path

import pytest

from programs import ROOT, built, find_data, hub_file, metrics_rows, need_data, run, shakespeare

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def final_evaluation(folder, program, *flags):
    metrics = folder / "metrics.jsonl"
    run(built(program), *flags, "--metrics-file", metrics, timeout=1800)
    row = metrics_rows(metrics, "valid")[-1]
    assert row["iteration"] == metrics_rows(metrics, "train")[-1]["iteration"]
    return row


def test_gpt_tiny_learns_shakespeare(tmp_path, capsys):
    text = shakespeare()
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


def test_vit_tiny_learns_a_sample_of_cifar10(tmp_path, capsys):
    with tarfile.open(need_data("cifar10-sample.tar.gz")) as archive:
        archive.extractall(tmp_path / "images", filter="data")
    flags = ["--preset", "vit-tiny", "--patch-dim", "8", "--augment", "crop-flip", "--data-path"]
    accuracy = final_evaluation(tmp_path, "bin/pretrain_vit", *flags, tmp_path / "images")[
        "accuracy"
    ]
    with capsys.disabled():
        print(f"\nvit-tiny on 5,000 images of CIFAR-10: accuracy {accuracy:.2%}")
    assert accuracy > 0.44


def test_the_enwik8_script_prepares_a_text_that_trains(tmp_path, monkeypatch):
    """Shakespeare stands in for the download."""
    for name in ("vocab.json", "merges.txt"):
        (tmp_path / name).symlink_to(hub_file("openai-community/gpt2", name))
    with zipfile.ZipFile(tmp_path / "enwik8.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(shakespeare(), "enwik8")
    monkeypatch.setenv("VITPAR_BIN", str(built("bin/vitpar").parent))
    flags = (
        run(ROOT / "examples/prepare_enwik8.sh", tmp_path).stdout.split("train with:")[1].split()
    )
    short = ["--preset", "gpt-tiny", "--train-iters", "5", "--eval-iters", "1"]
    assert final_evaluation(tmp_path, "bin/pretrain_gpt", *short, *flags)["loss"] < 10.8
