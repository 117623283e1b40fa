"""Tokenizers against their Python packages, and token files and samples against megatron-core."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
import sentencepiece
import torch
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from megatron.core.datasets.utils import get_blend_from_list
from tokenizers import (
    AddedToken,
    ByteLevelBPETokenizer,
    Regex,
    Tokenizer,
    normalizers,
    pre_tokenizers,
    processors,
)

from programs import built, hub_file, read_data, run, shakespeare

PIECES = [
    *[
        "Grüße,",
        "naïve",
        "café",
        "—",
        "Привет,",
        "мир!",
        "你好、世界。こんにちは",
    ],
    *["안녕", "مرحبا", "שלום", "नमस्ते", "ไทย"],
    *["👩\u200d👩\u200d👧", "🇫🇷", "🙂", "e\u0301", "\u212b", "ﬁ", "½", "٣", "12345678", "3.14"],
    *["def f(x):\n\treturn x**2\n", "    if (a != b) {\r\n", "I'm", "DON'T", "they'll", "a/b"],
    *[" ", "  ", " " * 30, "\n", "\n\n", "\t", "\u00a0", "\u2003", "\u2028", "\u3000", "\u180e"],
    *["\u0085", "\x1c", "\x0b", "\ufeff", "\u200b", "\x00", "<|endoftext|>", "<pad>", "</s>"],
]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def mixed_texts():
    draws = random.Random(1)
    return ["".join(draws.choices(PIECES, k=draws.randint(1, 30))) + "." for _ in range(3000)]


def write_lines(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def preprocess(folder, inputs, *flags):
    run(
        built("bin/vitpar"),
        "preprocess",
        "--input",
        *inputs,
        "--output-prefix",
        folder / "out",
        *flags,
    )
    return str(folder / "out_text_document")


def gpt2_files():
    return hub_file("openai-community/gpt2", "vocab.json"), hub_file(
        "openai-community/gpt2", "merges.txt"
    )


def tokenizer_of(kind, folder):
    """vitpar's flags, and the reference's encoder."""
    if kind == "gpt2":
        vocabulary, merges = gpt2_files()
        reference = ByteLevelBPETokenizer(vocabulary, merges)
        flags = ["GPT2BPETokenizer", "--vocab-file", vocabulary, "--merge-file", merges]
        return flags, lambda text: reference.encode(text).ids
    if kind == "t5":
        model = hub_file("google-t5/t5-small", "spiece.model")
        flags = ["GPTSentencePieceTokenizer", "--tokenizer-model", model]
        return flags, sentencepiece.SentencePieceProcessor(model).encode
    reference = Tokenizer.from_file(hub_file("openai-community/gpt2", "tokenizer.json"))
    if kind == "as-neox":
        reference.normalizer = normalizers.NFC()
        reference.add_tokens([" " * count for count in range(2, 25)])
    elif kind == "as-llama3":
        split = pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated")
        plain = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        reference.pre_tokenizer = pre_tokenizers.Sequence([split, plain])
        reference.model.ignore_merges = True
        reference.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 7)]
        )
    elif kind == "digits":
        steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel()]
        reference.pre_tokenizer = pre_tokenizers.Sequence(steps)
        reference.add_special_tokens([AddedToken("<pad>", lstrip=True, rstrip=True)])
    reference.save(str(folder / "tokenizer.json"))
    return ["HFTokenizer", "--tokenizer-model", folder], lambda text: reference.encode(text).ids


@pytest.mark.parametrize("kind", ["gpt2", "json", "as-neox", "as-llama3", "digits", "t5"])
def test_ids_are_those_of_the_python_packages(tmp_path, kind):
    flags, encode = tokenizer_of(kind, tmp_path)
    texts = mixed_texts()
    long_text = "".join(texts * 2).replace("\r", "").replace("\0", "")
    (tmp_path / "long.txt").write_text(long_text)
    inputs = [write_lines(tmp_path / "a.jsonl", texts), tmp_path / "long.txt", shakespeare()]
    ours = IndexedDataset(preprocess(tmp_path, inputs, "--tokenizer-type", *flags))
    texts += [long_text, shakespeare().read_text()]
    assert len(ours) == len(texts)
    for index, text in enumerate(texts):
        assert np.array_equal(ours[index], encode(text)), repr(text[:200])


def write_as_megatron(prefix, documents, dtype=np.uint16):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype=dtype)
    for ids in documents:
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(f"{prefix}.idx")
    return str(prefix)


def test_files_are_megatrons_byte_for_byte(tmp_path):
    flags, encode = tokenizer_of("gpt2", tmp_path)
    texts = shakespeare().read_text().split("\n\n")
    preprocess(
        tmp_path,
        [write_lines(tmp_path / "a.jsonl", texts)],
        "--append-eod",
        "--tokenizer-type",
        *flags,
    )
    write_as_megatron(tmp_path / "theirs", ([*encode(text), 50256] for text in texts))
    for suffix in ("idx", "bin"):
        ours = (tmp_path / f"out_text_document.{suffix}").read_bytes()
        assert ours == (tmp_path / f"theirs.{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("sources", "samples"),
    [
        pytest.param("big", 1000, id="one-epoch"),
        pytest.param("a", 1000, id="several-epochs"),
        pytest.param("a", 1100, id="another-last-epoch"),
        pytest.param("a", 1200, id="a-third-last-epoch"),
        pytest.param("0.3 a 0.2 b 0.7 big", 1500, id="blend"),
        pytest.param(
            " ".join(f"0.{i} {'ab'[i % 2]}" for i in range(1, 10)), 1000, id="nine-sources"
        ),
        pytest.param("a b big", 1000, id="unweighted"),
    ],
)
def test_samples_are_those_of_gpt_dataset(tmp_path, monkeypatch, sources, samples):
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)  # a blend asks, even alone
    draws = np.random.default_rng(2)
    prefixes = {
        name: write_as_megatron(
            tmp_path / name,
            [draws.integers(70000, size=draws.integers(1, 60)) for _ in range(count)],
            np.int32,
        )
        for name, count in {"a": 150, "b": 131, "big": 900}.items()
    }
    paths = [prefixes.get(word, word) for word in sources.split()]
    config = GPTDatasetConfig(
        random_seed=77,
        sequence_length=16,
        blend=get_blend_from_list(paths),
        split="90,7,3",
        path_to_cache=str(tmp_path / "cache"),
        tokenizer=SimpleNamespace(vocab_size=70000, eod=0, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    theirs = BlendedMegatronDatasetBuilder(
        GPTDataset, [samples, 1, 1], lambda: True, config
    ).build()[0]
    flags = f"--seq-length 16 --vocab-size 70000 --seed 77 --split 90,7,3 --train-samples {samples}"
    inputs, targets = read_data(tmp_path, "gpt", *flags.split(), "--data-path", *paths)
    assert torch.equal(inputs, torch.stack([theirs[i]["tokens"] for i in range(samples)]))
    assert torch.equal(targets, torch.stack([theirs[i]["labels"] for i in range(samples)]))
