"""Times `vitpar generate` beside transformers' `generate`, on the CPU.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

from contenders import TIMEOUT_SECONDS, BenchmarkError, output_of, positive, program_path
from published import PAUSE_SECONDS, USUAL, folder_of, run

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
PROMPTS = [
    "Once upon a time, in a village at the edge of a forest, there lived",
    "The three primary colours are",
    "def fibonacci(n):",
    "To bake a loaf of bread at home, you first need to",
    "The history of the printing press begins",
    "In mathematics, a prime number is",
    "Dear neighbour, I am writing to you because the tree in your garden has",
    "The best way to learn a new language",
    "Photosynthesis is the process by which",
    "On the morning of the race, the weather",
    "A short list of things to pack for a week in the mountains:",
    "The difference between a virus and a bacterium is",
    "She opened the old wooden box and found",
    "Most of the water on Earth",
    "When a computer runs out of memory, the operating system",
    "The recipe calls for two eggs, a cup of flour and",
]

Turn = tuple[float, list[list[int]]]  # the seconds, and each prompt's new tokens


def vitpar_turn(checkpoint: Path, prompts: list[str], flags: list[str]) -> Turn:
    program = program_path("gpt").with_name("vitpar")
    command = [str(program), "generate", f"--load={checkpoint}", "--jsonl", "--report-speed"]
    command += [*flags, f"--inference-max-requests={len(prompts)}", "--prompt", *prompts]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    speed = re.search(r"(\d+) new tokens in .* s: (.*) tokens/s", done.stderr)
    if done.returncode != 0 or speed is None:
        raise BenchmarkError(f"vitpar ended with status {done.returncode}:\n{done.stderr}")
    tokens = [json.loads(line)["ids"] for line in done.stdout.splitlines()]
    return int(speed[1]) / float(speed[2]), tokens


def transformers_turn(model: Any, inputs: Any, tokens: int) -> Turn:
    start = time.perf_counter()
    ids = model.generate(**inputs, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
    return time.perf_counter() - start, ids[:, -tokens:].tolist()


def print_rows(folder: Path, checkpoint: Path, precision: str, args: argparse.Namespace) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=TYPES[precision])
    flags = f"""--device cpu --threads {args.threads} --temperature 0
        --min-new-tokens {args.tokens} --max-new-tokens {args.tokens}""".split()
    flags += ["--bf16"] if precision == "bf16" else []
    transformers_turn(model, tokenizer(PROMPTS[1], return_tensors="pt"), 2)  # to warm up
    for batch in args.batches:
        prompts = [PROMPTS[index % len(PROMPTS)] for index in range(batch)]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        ours, theirs = [], []
        for _ in range(args.rounds):
            time.sleep(PAUSE_SECONDS)
            ours.append(vitpar_turn(checkpoint, prompts, flags))
            theirs.append(transformers_turn(model, inputs, args.tokens))
        own, other = (batch * args.tokens / median(t[0] for t in each) for each in (ours, theirs))
        same = sum(a == b for a, b in zip(ours[0][1], theirs[0][1], strict=True))
        print(
            f"| {precision} | {batch} | {own:.1f} | {other:.1f} | **{own / other:.2f}x** "
            f"| {same} of {batch} |",
            flush=True,
        )


def print_table(args: argparse.Namespace) -> None:
    torch.set_num_threads(args.threads)
    folder = folder_of(args.model)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "run")
        program = program_path("gpt").with_name("vitpar")
        output_of(program, "convert", "--input", folder, "--output", checkpoint, "--to", "vitpar")
        print("| precision | batch | vitpar, tokens/s | transformers | speed | same tokens |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
        for precision in args.precisions:
            print_rows(folder, checkpoint, precision, args)
    print(
        f"\n- {args.model}, {args.tokens} greedy tokens for each prompt; threads: {args.threads}. "
        f"transformers {transformers.__version__}, PyTorch {torch.__version__}."
    )
    print(
        f"- Median of alternating rounds ({args.rounds}). The time includes reading the prompts, "
        "but not loading the model. Only transformers is warmed up."
    )
    print("- In bf16 the two round at different places, so their texts can part at a near tie.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--precisions", nargs="+", choices=TYPES, default=list(TYPES), help=USUAL)
    parser.add_argument("--batches", nargs="+", type=positive, default=[1, 16], help=USUAL)
    parser.add_argument("--tokens", type=positive, default=64, help=USUAL)
    run(parser, print_table, rounds=3)


if __name__ == "__main__":
    main()
