"""The tiny presets learn real data about as well as PyTorch does with the same recipes.

Shakespeare and Fashion-MNIST train once: in bf16 where the CPU has instructions for it, and
otherwise in fp32. VITPAR_TEST_PRECISION=bf16, fp32 or bf16,fp32 chooses.
"""

import os
import tarfile
import zipfile
from pathlib import Path

import pytest

from contenders import has_bf16
from programs import ROOT, built, find_data, hub_file, metrics_rows, need_data, run, shakespeare

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
PRECISION_FLAGS = {"bf16": ["--bf16"], "fp32": []}
PRECISIONS = os.environ.get("VITPAR_TEST_PRECISION") or ("bf16" if has_bf16("cpu") else "fp32")


def precision_flags(precision):
    if precision not in PRECISION_FLAGS:
        pytest.fail(f"VITPAR_TEST_PRECISION has {precision!r}; it takes bf16, fp32 or bf16,fp32")
    return PRECISION_FLAGS[precision]


def training(folder, kind, *flags):
    """One thread gets the most out of a core with models this small."""
    common = [
        "--preset",
        f"{kind}-tiny",
        "--threads",
        1,
        "--metrics-file",
        folder / "metrics.jsonl",
    ]
    return [built(f"bin/pretrain_{kind}"), *common, *flags]


def final_evaluation(folder):
    metrics = folder / "metrics.jsonl"
    row = metrics_rows(metrics, "valid")[-1]
    assert row["iteration"] == metrics_rows(metrics, "train")[-1]["iteration"]
    return row


def on_shakespeare(folder, precision):
    flags = ["--data-path", shakespeare(), "--eval-iters", -1]
    return training(folder, "gpt", *flags, *precision_flags(precision))


@pytest.mark.early(command=on_shakespeare)
@pytest.mark.parametrize("precision", PRECISIONS.split(","))
def test_gpt_tiny_learns_shakespeare(early_run, capsys, precision):
    loss = final_evaluation(early_run)["loss"]
    with capsys.disabled():
        print(f"\ngpt-tiny on Shakespeare in {precision}: validation loss {loss:.4f}")
    assert loss <= 1.95


def on_fashion_mnist(folder, precision):
    images = find_data("fashion-mnist") or DEBIAN_FASHION_MNIST
    if not images.is_dir():
        pytest.skip(
            "needs fashion-mnist/ in the folder that VITPAR_TEST_DATA names, "
            "or Debian's package dataset-fashion-mnist"
        )
    flags = ["--data-path", images, "--eval-iters", -1]
    return training(folder, "vit", *flags, *precision_flags(precision))


@pytest.mark.early(command=on_fashion_mnist)
@pytest.mark.parametrize("precision", PRECISIONS.split(","))
def test_vit_tiny_learns_fashion_mnist(early_run, capsys, precision):
    accuracy = final_evaluation(early_run)["accuracy"]
    with capsys.disabled():
        print(f"\nvit-tiny on Fashion-MNIST in {precision}: accuracy {accuracy:.2%}")
    assert accuracy >= 0.85


def on_cifar10(folder):
    with tarfile.open(need_data("cifar10-sample.tar.gz")) as archive:
        archive.extractall(folder / "images", filter="data")
    flags = ["--patch-dim", 8, "--augment", "crop-flip", "--data-path", folder / "images"]
    return training(folder, "vit", *flags)


@pytest.mark.early(command=on_cifar10)
def test_vit_tiny_learns_a_sample_of_cifar10(early_run, capsys):
    accuracy = final_evaluation(early_run)["accuracy"]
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
    run(*training(tmp_path, "gpt", "--train-iters", 5, "--eval-iters", 1, *flags), timeout=1800)
    assert final_evaluation(tmp_path)["loss"] < 10.8
