"""Preprocessing beside `tokenizers`, sample tables at scale, and how long a step waits for data.

The text is tinyshakespeare.txt in $VITPAR_TEST_DATA, repeated.
"""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from contenders import Vitpar, output_of, program_path, timed
from interface_peers import write_index

VITPAR = program_path("gpt").with_name("vitpar")
TABLE_SAMPLES = 146_484_375


def preprocessing(folder: Path, text: str) -> None:
    model = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    lines = [json.dumps({"text": text[at : at + 6000]}) + "\n" for at in range(0, len(text), 6000)]

    def ours(copies: int) -> tuple[float, int]:
        (folder / "in.jsonl").write_text("".join(lines) * copies)
        flags = f"preprocess --tokenizer-type HFTokenizer --tokenizer-model {model}".split()
        return timed(
            VITPAR, *flags, "--input", folder / "in.jsonl", "--output-prefix", folder / "out"
        )

    def theirs(copies: int) -> float:
        start = time.perf_counter()
        tokenizer = Tokenizer.from_file(model)
        for _ in range(copies):
            batch = tokenizer.encode_batch_fast([json.loads(line)["text"] for line in lines])
            np.concatenate([np.array(encoding.ids, np.uint16) for encoding in batch])
        return time.perf_counter() - start

    rounds = [(*ours(30), theirs(30)) for _ in range(3)]
    seconds, memory, peer = (median(column) for column in zip(*rounds, strict=True))
    size = 30 * len(text) / 1e6
    print(f"| preprocess {size:.0f} MB | {seconds:.1f} s, {memory / 2**20:.0f} MiB |")
    print(
        f"| `tokenizers` on the same | {peer:.1f} s: vitpar is **{peer / seconds:.1f}x** as fast |"
    )
    seconds, more = ours(300)
    print(f"| ten times the input | {seconds:.1f} s, **{more / memory:.2f}x** the memory |")


def sample_tables(folder: Path) -> None:
    """One epoch of a sparse corpus with a document for each sample, which is the slowest case."""
    count = 155_000_000
    lengths = np.random.default_rng(0).integers(1000, 3000, count, dtype=np.int32)
    write_index(folder / "big.idx", lengths)
    with (folder / "big.bin").open("wb") as tokens:
        tokens.truncate(2 * int(lengths.sum(dtype=np.int64)))
    os.sync()
    flags = f"--split 1 --seq-length 2048 --train-samples {TABLE_SAMPLES} --global-batch-size 1"
    command = [str(VITPAR), "inspect", str(folder / "big"), "--iteration", "1", *flags.split()]
    built = timed(*command)[0]
    cached = median(timed(*command)[0] for _ in range(3))
    bare = median(timed(VITPAR, "--version")[0] for _ in range(3))
    print(f"| tables for {TABLE_SAMPLES:,} samples of {count:,} documents | **{built:.1f} s** |")
    print(f"| the same, cached | **{cached:.2f} s**, of which {bare:.2f} s start the program |")


def waiting(folder: Path, device: str) -> None:
    draws = np.random.default_rng(1)
    for index in range(256):
        path = folder / f"images/train/{index % 4}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(draws.integers(256, size=(94, 125, 3), dtype=np.uint8))
        coarse.resize((500, 375 + index % 9)).save(path, quality=90)
    vit = "--num-layers 12 --hidden-size 384 --num-attention-heads 6 --patch-dim 16 --augment full"
    common = ["--device", device, "--eval-iters", "0", "--data-path"]
    trainers = {
        "`gpt-tiny` on token files": (
            Vitpar(
                "gpt",
                [
                    "--preset",
                    "gpt-tiny",
                    "--vocab-size",
                    "50257",
                    *common,
                    str(folder / "out_text_document"),
                ],
                2,
            ),
            20,
        ),
        "ViT-S/16 on 500 x 375 JPEGs, `--augment full`": (
            Vitpar(
                "vit",
                [
                    "--preset",
                    "vit-tiny",
                    "--global-batch-size",
                    "16",
                    *vit.split(),
                    *common,
                    str(folder / "images"),
                ],
                1,
            ),
            4,
        ),
    }
    for title, (trainer, steps) in trainers.items():
        trainer.take_turn(steps)
        print(f"| {title} | waits **{trainer.waiting_share:.2%}** of the time |")


def main() -> None:
    path = Path(os.environ.get("VITPAR_TEST_DATA", ""), "tinyshakespeare.txt")
    if not path.is_file():
        print("skipped: needs tinyshakespeare.txt in the folder that VITPAR_TEST_DATA names")
        return
    print(output_of(VITPAR, "--version") + "| what | result |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        preprocessing(Path(name), path.read_text())
        waiting(Path(name), "cpu")
        sample_tables(Path(name))


if __name__ == "__main__":
    main()
