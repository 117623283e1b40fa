"""GPT-NeoX's published files, and the size of a dry run."""

import json
import math
import pathlib

import pytest
import tokenizers
import torch
import transformers

from dry_runs import dry_runs, fault_of, read_rows
from programs import built, metrics_rows, need_data, run

COMPANION = """{
  "train_micro_batch_size_per_gpu": 2,
  "gradient_accumulation_steps": 2,
  "train_iters": 1000,
  "optimizer": {"type": "Adam", "params": {"lr": 3.0e-4, "betas": [0.9, 0.95]}},
  "precision": "bfloat16",
}"""
SHRUNK = """
    --num-layers 2 --hidden-size 64 --num-attention-heads 4 --ffn-hidden-size 96 --seq-length 32
    --mock-data --vocab-size 100 --micro-batch-size 2 --train-iters 4 --eval-iters 1 --device cpu
""".split()


def count(config):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config).num_parameters()


def neox_size(layers, width, heads):
    return count(
        transformers.GPTNeoXConfig(
            vocab_size=50304,
            num_hidden_layers=layers,
            hidden_size=width,
            num_attention_heads=heads,
            intermediate_size=4 * width,
        )
    )


@pytest.fixture(params=["pythia-70M", "125M", "llama2-7B"])
def model(request, tmp_path, monkeypatch):
    """The files, and what a dry run should say of them."""
    monkeypatch.chdir(tmp_path)  # local_setup.yml names relative folders
    folder = need_data("neox-configs")
    files = [folder / f"{request.param}.yml", folder / "local_setup.yml"]
    if request.param == "pythia-70M":
        assert neox_size(6, 512, 8) == 70_426_624
        return files[:1], ["70426624 parameters"]
    if request.param == "125M":
        return files, [f"{neox_size(12, 768, 12)} parameters", "not checked: the tokenizer"]
    (tmp_path / "train.yml").write_text(COMPANION)
    # The file leaves NeoX's biases in the MLP on.
    size = count(transformers.LlamaConfig(vocab_size=50304, mlp_bias=True))
    return [*files, tmp_path / "train.yml"], [f"{size} parameters", "MLP width 11008"]


def test_a_dry_run_has_the_models_size(model):
    files, expected = model
    flags = ["--dry-run", "--world-size", 8, "--vocab-size", 50304]
    output = run(built("bin/pretrain_gpt"), "--neox-config", *files, *flags).stdout
    for text in expected:
        assert text in output


def test_it_trains_when_shrunk(model, tmp_path):
    metrics = tmp_path / "metrics.jsonl"
    command = [built("bin/pretrain_gpt"), "--neox-config", *model[0], *SHRUNK]
    run(*command, "--nproc", 2, "--metrics-file", metrics)
    rows = metrics_rows(metrics, "train")
    assert len(rows) == 4
    assert rows[-1]["loss"] == pytest.approx(math.log(100), abs=0.5)


def test_pythia_trains_with_the_files_that_local_setup_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [f"the model reads document {number} of many" for number in range(2000)]
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=300, special_tokens=["<|endoftext|>"])
    pathlib.Path("data/enwik8").mkdir(parents=True)
    vocabulary, merges = tokenizer.save_model("data", "gpt2")
    pathlib.Path("a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    files = ["--vocab-file", vocabulary, "--merge-file", merges]
    flags = "--input a.jsonl --output-prefix data/enwik8/enwik8 --tokenizer-type GPT2BPETokenizer"
    run(built("bin/vitpar"), "preprocess", *flags.split(), *files)

    folder = need_data("neox-configs")
    configs = [folder / "pythia-70M.yml", folder / "local_setup.yml"]
    shrunk = "--hidden-size 64 --seq-length 8 --micro-batch-size 2 --train-iters 2 --device cpu"
    run(
        built("bin/pretrain_gpt"), "--neox-config", *configs, *shrunk.split(), "--metrics-file", "m"
    )
    loss = metrics_rows(tmp_path / "m", "train")[0]["loss"]
    assert loss == pytest.approx(math.log(tokenizer.get_vocab_size()), abs=0.7)


def test_config_points_to_the_right_flag():
    for path in need_data("neox-configs").glob("*.yml"):
        done = run(built("bin/pretrain_gpt"), "--config", path, check=False)
        assert done.returncode == 2
        assert "--neox-config" in done.stderr


def test_each_config_passes_or_needs_a_missing_feature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configs = read_rows(need_data("neox-configs/all.jsonl"))
    for config in configs:
        path = tmp_path / config["config"]
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(config["keys"], indent=1))
    # There are no weights to fine-tune, and some files name folders of their authors' machines.
    flags = "--world-size 8 --finetune=false --load run --save run --tensorboard-dir tb".split()
    runs = dry_runs(["--neox-config", c["config"], *c["needs"], *flags] for c in configs)
    # NeoX's experts are not those that vitpar has.
    names = {"mixture of experts": "other kind of router or expert"}
    faults = {
        c["config"]: fault_of(done, names.get(c["lacks"], c["lacks"]))
        for c, done in zip(configs, runs, strict=True)
    }
    assert not {name: fault for name, fault in faults.items() if fault is not None}
