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


@pytest.fixture(params=PRECISIONS.split(","))
def precision(request):
    if request.param not in PRECISION_FLAGS:
        pytest.fail(
            f"VITPAR_TEST_PRECISION has {request.param!r}; it takes bf16, fp32 or bf16,fp32"
        )
    return request.param


def final_evaluation(folder, program, *flags):
    metrics = folder / "metrics.jsonl"
    run(built(program), *flags, "--metrics-file", metrics, timeout=1800)
    row = metrics_rows(metrics, "valid")[-1]
    assert row["iteration"] == metrics_rows(metrics, "train")[-1]["iteration"]
    return row


def test_gpt_tiny_learns_shakespeare(tmp_path, capsys, precision):
    text = shakespeare()
    flags = ["--preset", "gpt-tiny", "--data-path", text, "--eval-iters", -1]
    flags += PRECISION_FLAGS[precision]
    loss = final_evaluation(tmp_path, "bin/pretrain_gpt", *flags)["loss"]
    with capsys.disabled():
        print(f"\ngpt-tiny on Shakespeare in {precision}: validation loss {loss:.4f}")
    assert loss <= 1.95


def test_vit_tiny_learns_fashion_mnist(tmp_path, capsys, precision):
    images = find_data("fashion-mnist") or DEBIAN_FASHION_MNIST
    if not images.is_dir():
        pytest.skip(
            "needs fashion-mnist/ in the folder that VITPAR_TEST_DATA names, "
            "or Debian's package dataset-fashion-mnist"
        )
    flags = ["--preset", "vit-tiny", "--data-path", images, "--eval-iters", -1]
    flags += PRECISION_FLAGS[precision]
    accuracy = final_evaluation(tmp_path, "bin/pretrain_vit", *flags)["accuracy"]
    with capsys.disabled():
        print(f"\nvit-tiny on Fashion-MNIST in {precision}: accuracy {accuracy:.2%}")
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
