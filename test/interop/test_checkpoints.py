"""Checkpoints through the safetensors package, and models through transformers, both ways."""

import json
import os
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from programs import built, hub_file, metrics_rows, run, shakespeare

TP = ["--tensor-model-parallel-size", 2]
PP = ["--pipeline-model-parallel-size", 2]
SMALL = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --init-method-std 0.2
    --global-batch-size 2 --micro-batch-size 1 --train-iters 3 --lr 0.05 --eval-iters 0""".split()
TEXT = "To be, or not  to be: naïve 12 questions?\nAy, there's the rub."


def convert(source, target, to):
    run(built("bin/vitpar"), "convert", "--input", source, "--output", target, "--to", to)
    return target


def our_logits(folder, kind, checkpoint, inputs, *layout):
    torch.save(inputs, folder / "in.pt")
    files = [folder / "in.pt", folder / "out.pt"]
    flags = ["--skip-train", "--mock-data", "--load", checkpoint, *layout]
    run(built("test/logits"), kind, 2 ** (len(layout) // 2), *files, *flags, timeout=300)
    return torch.load(folder / "out.pt", weights_only=False)


def published(model, *names):
    paths = [hub_file(model, name) for name in ("config.json", "model.safetensors", *names)]
    return Path(paths[0]).parent


def first_loss(folder, program, checkpoint, batch, *flags):
    """Of a fine-tuning that names its data and its length, and leaves the rest to the defaults."""
    length = ["--global-batch-size", batch, "--train-iters", 1, "--lr", 1e-5, "--eval-iters", 0]
    metrics = folder / "metrics.jsonl"
    start = ["--finetune", "--load", checkpoint, "--metrics-file", metrics]
    run(built(f"bin/{program}"), *start, *length, *flags, timeout=300)
    return metrics_rows(metrics, "train")[0]["loss"]


def first_text_loss(folder, checkpoint, ids, *flags):
    """The data are one document that fills one sample."""
    count = ids.numel()
    ids.numpy().astype("<i4").tofile(folder / "text.bin")
    index = struct.pack("<QBQQiqqq", 1, 4, 1, 2, count, 0, 0, 1)
    (folder / "text.idx").write_bytes(b"MMIDIDX\0\0" + index)
    data = ["--train-data-path", folder / "text", "--seq-length", count - 1]
    return first_loss(folder, "pretrain_gpt", checkpoint, 1, *data, *flags)


@torch.no_grad()
def test_published_gpt2_gives_transformers_logits_and_loss(tmp_path):
    source = published("openai-community/gpt2", "tokenizer.json")
    checkpoint = convert(source, tmp_path / "run", "vitpar")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"))
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    theirs = model(ids, labels=ids)
    for layout in ([], TP, PP):
        ours = our_logits(tmp_path, "gpt", checkpoint, ids, *layout)
        assert (ours - theirs.logits).abs().max() < 1e-3
    no_dropout = "--hidden-dropout 0 --attention-dropout 0 --embedding-dropout 0".split()
    loss = first_text_loss(tmp_path, checkpoint, ids, *no_dropout)
    assert loss == pytest.approx(theirs.loss.item(), abs=1e-4)
    flags = ["--load", checkpoint, "--prompt", TEXT, "--temperature", 0, "--max-new-tokens", 8]
    expected = tokenizer.decode(model.generate(ids, max_new_tokens=8, do_sample=False)[0])
    assert run(built("bin/vitpar"), "generate", *flags).stdout == expected + "\n"


# In fp32, Pythia's loss moves by over 1e-4 even between transformers' own kinds of attention.
@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("EleutherAI/pythia-70m", torch.float64, 1e-6),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", torch.float32, 1e-4),
    ],
)
@torch.no_grad()
def test_a_published_model_starts_fine_tuning_at_transformers_loss(
    tmp_path, name, dtype, tolerance
):
    source = published(name, "tokenizer.json", "tokenizer_config.json")
    checkpoint = convert(source, tmp_path / "run", "vitpar")
    ids = transformers.AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    expected = torch.nn.functional.cross_entropy(model.train()(ids).logits[0, :-1], ids[0, 1:])
    loss = first_text_loss(tmp_path, checkpoint, ids, f"--fp64={dtype == torch.float64}")
    assert loss == pytest.approx(expected.item(), abs=tolerance)


@torch.no_grad()
def test_published_vit_gives_transformers_logits_and_loss(tmp_path):
    source = published("google/vit-base-patch16-224", "preprocessor_config.json")
    checkpoint = convert(source, tmp_path / "run", "vitpar")
    pixels = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    images = processor(Image.fromarray(pixels[0]), return_tensors="pt").pixel_values
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    labels = torch.tensor([999])  # so that the data have the model's 1000 classes
    theirs = model.train()(images, labels=labels)
    for layout in ([], TP, PP):
        ours = our_logits(tmp_path, "vit", checkpoint, images, *layout)
        assert (ours - theirs.logits).abs().max() < 1e-3
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/train_images.npy", pixels)
    np.save(tmp_path / "data/train_labels.npy", labels.numpy())
    loss = first_loss(tmp_path, "pretrain_vit", checkpoint, 1, "--data-path", tmp_path / "data")
    assert loss == pytest.approx(theirs.loss.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "model_type"), [("microsoft/resnet-50", "resnet"), ("google-t5/t5-small", "t5")]
)
def test_a_published_model_of_another_family_is_refused_by_name(tmp_path, name, model_type):
    source = Path(hub_file(name, "config.json")).parent
    flags = ["--input", source, "--output", tmp_path / "run", "--to", "vitpar"]
    refused = run(built("bin/vitpar"), "convert", *flags, check=False)
    assert (refused.returncode, f'model_type is "{model_type}"' in refused.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def sentencepiece_model(folder, kind):
    if kind == "unigram":
        return hub_file("google-t5/t5-small", "spiece.model")
    sentencepiece.SentencePieceTrainer.train(
        input=shakespeare(),
        model_prefix=folder / "bpe",
        model_type="bpe",
        vocab_size=601,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return str(folder / "bpe.model")


@pytest.mark.parametrize(
    ("model_type", "tokenizer", "flags"),
    [
        (
            "llama",
            "bpe",
            "--normalization RMSNorm --swiglu --ffn-hidden-size 42 --disable-bias-linear"
            " --position-embedding-type rope --rotary-base 500 --num-query-groups 2",
        ),
        ("opt", "gpt2", "--activation relu"),
        (
            "gpt_neox",
            "bytes",
            "--parallel-residual --position-embedding-type rope --rotary-percent 0.5"
            " --untie-embeddings-and-output-weights",
        ),
        ("gpt2", "unigram", "--untie-embeddings-and-output-weights --activation gelu-tanh"),
    ],
)
def test_exported_models_give_our_logits(tmp_path, model_type, tokenizer, flags):
    if tokenizer == "bytes":
        named, expected_ids = ["Byte"], list(TEXT.encode())
    elif tokenizer == "gpt2":
        files = [hub_file("openai-community/gpt2", name) for name in ("vocab.json", "merges.txt")]
        named = ["GPT2BPETokenizer", "--vocab-file", files[0], "--merge-file", files[1]]
        expected_ids = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").encode(
            TEXT
        )
    else:
        path = sentencepiece_model(tmp_path, tokenizer)
        named = ["GPTSentencePieceTokenizer", "--tokenizer-model", path]
        expected_ids = sentencepiece.SentencePieceProcessor(path).encode(TEXT)
    data = ["--seq-length", 64, "--data-path", shakespeare(), "--tokenizer-type", *named]
    run(
        built("bin/pretrain_gpt"),
        *SMALL,
        *flags.split(),
        *data,
        *TP,
        *PP,
        "--nproc",
        4,
        "--save",
        tmp_path / "run",
    )
    exported = convert(tmp_path / "run", tmp_path / "hf", "hf")

    ids = transformers.AutoTokenizer.from_pretrained(exported)(TEXT, return_tensors="pt").input_ids
    assert ids[0].tolist() == expected_ids
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        exported, output_loading_info=True
    )
    assert model.config.model_type == model_type
    assert not any(loading.values())
    ours = our_logits(tmp_path, "gpt", tmp_path / "run", ids)
    assert (model(ids).logits - ours).abs().max() < 1e-4

    # And back, from the shards and the configuration that transformers itself writes.
    model.save_pretrained(tmp_path / "theirs", max_shard_size="20KB")
    assert (tmp_path / "theirs/model.safetensors.index.json").exists()
    back = convert(tmp_path / "theirs", tmp_path / "back", "vitpar")
    assert torch.equal(our_logits(tmp_path, "gpt", back, ids), ours)


def test_an_exported_vit_gives_our_logits(tmp_path):
    flags = "--shapes-data --num-channels 3 --img-h 8 --img-w 12 --patch-dim 4 --nproc 2".split()
    run(built("bin/pretrain_vit"), *SMALL, *flags, *TP, "--save", tmp_path / "run")
    model = transformers.AutoModelForImageClassification.from_pretrained(
        convert(tmp_path / "run", tmp_path / "hf", "hf")
    )
    images = torch.randn(2, 3, 8, 12, generator=torch.Generator().manual_seed(0))
    assert (
        model(images).logits - our_logits(tmp_path, "vit", tmp_path / "run", images)
    ).abs().max() < 1e-4


def test_the_exported_processor_crops_as_vitpar_does(tmp_path):
    for index, name in enumerate(["train/a", "train/b", "test/a"]):
        (tmp_path / name).mkdir(parents=True)
        pixels = torch.randint(256, (8, 24, 3), generator=torch.Generator().manual_seed(index))
        Image.fromarray(pixels.byte().numpy()).save(tmp_path / name / "0.png")
    flags = ["--data-path", tmp_path, "--img-h", 8, "--img-w", 8, "--patch-dim", 4]
    outputs = ["--save", tmp_path / "run", "--predictions-file", tmp_path / "out.jsonl"]
    run(built("bin/pretrain_vit"), *SMALL, *flags, *outputs)
    exported = convert(tmp_path / "run", tmp_path / "hf", "hf")
    classify = transformers.pipeline("image-classification", exported)
    best = classify(Image.open(tmp_path / "test/a/0.png"))[0]
    ours = json.loads((tmp_path / "out.jsonl").read_text())
    assert (best["label"], best["score"]) == (
        ours["class"],
        pytest.approx(ours["probability"], 1e-4),
    )


@pytest.mark.parametrize("is_in_own_file", [True, False])
def test_special_tokens_and_the_chat_template_survive_fine_tuning(tmp_path, is_in_own_file):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.add_special_tokens({"bos_token": "<a>", "eos_token": "<z>", "pad_token": "<p>"})
    tokenizer.chat_template = "{% for m in messages %}<a>{{ m.content }}<z>{% endfor %}"
    ids = {
        f"{kind}_token_id": getattr(tokenizer, f"{kind}_token_id") for kind in ("bos", "eos", "pad")
    }
    sizes = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "head_dim": 6}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 8}
    config = transformers.Qwen3Config(vocab_size=len(tokenizer), **sizes, **ids)
    stops = transformers.GenerationConfig(eos_token_id=[tokenizer.eos_token_id, 7])
    for part in (tokenizer, transformers.Qwen3ForCausalLM(config), stops):
        part.save_pretrained(tmp_path / "theirs")
    if not is_in_own_file:  # as transformers 4 saved it
        (tmp_path / "theirs/chat_template.jinja").unlink()
        file = tmp_path / "theirs/tokenizer_config.json"
        options = json.loads(file.read_text()) | {"chat_template": tokenizer.chat_template}
        file.write_text(json.dumps(options))
    flags = "--finetune --mock-data --lr 0.1 --train-iters 1 --global-batch-size 1 --eval-iters 0"
    source = convert(tmp_path / "theirs", tmp_path / "in", "vitpar")
    run(built("bin/pretrain_gpt"), *flags.split(), "--load", source, "--save", tmp_path / "run")
    exported = convert(tmp_path / "run", tmp_path / "hf", "hf")

    back = transformers.AutoTokenizer.from_pretrained(exported)
    for holder in (back, transformers.AutoConfig.from_pretrained(exported)):
        assert {key: getattr(holder, key) for key in ids} == ids
    assert (
        transformers.GenerationConfig.from_pretrained(exported).eos_token_id == stops.eos_token_id
    )
    chat = [{"role": "user", "content": TEXT}]
    assert back.apply_chat_template(chat).input_ids == tokenizer.apply_chat_template(chat).input_ids


def test_the_documented_format_reads_with_standard_packages(tmp_path):
    flags = "--mock-data --seq-length 8 --nproc 4 --zero-stage 3".split()
    run(built("bin/pretrain_gpt"), *SMALL, *flags, *TP, "--save", tmp_path / "run")
    folder = tmp_path / "run/iter_0000003"
    text = (folder / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["crc32"] == zlib.crc32(text.rpartition(b',\n"crc32"')[0])
    files = {name: load_file(folder / name) for name in manifest["files"]}
    whole = load_file(convert(folder, tmp_path / "whole", "safetensors") / "weights.safetensors")
    assert 3 * len(whole) == len(manifest["tensors"])
    for name, expected in whole.items():
        joined = torch.full(manifest["tensors"][name]["shape"], torch.nan)
        for piece in manifest["tensors"][name]["pieces"]:
            values = files[piece["file"]][piece["key"]]
            assert piece["crc32"] == [zlib.crc32(values.numpy().tobytes())]
            box = zip(piece["offset"], piece["shape"], strict=True)
            joined[tuple(slice(begin, begin + size) for begin, size in box)] = values
        assert torch.equal(joined, expected)


def test_a_full_or_read_only_disk_loses_nothing(tmp_path):
    def mount(options):
        return subprocess.run(
            ["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], capture_output=True
        )

    if os.geteuid() != 0 or mount("size=2m").returncode != 0:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        flags = "--mock-data --seq-length 8 --nproc 2 --save-interval 1 --train-iters 20".split()
        command = [
            built("bin/pretrain_gpt"),
            *SMALL,
            *flags,
            "--save",
            tmp_path,
            "--load",
            tmp_path,
        ]
        full = run(*command, check=False)
        assert (full.returncode, "No space left on device" in full.stderr) == (1, True)
        saved = int(full.stdout.rpartition("/iter_")[2][:7])
        mount("remount,ro")
        refused = run(*command, check=False)
        assert (refused.returncode, "Read-only file system" in refused.stderr) == (2, True)
        mount("remount,rw,size=20m")
        assert int(run(*command).stdout.partition("after iteration ")[2].split()[0]) >= saved
        assert (tmp_path / "finished").exists()
    finally:
        subprocess.run(["umount", tmp_path], check=True)
