"""Times an epoch of `--sft` beside transformers' Trainer and TRL's SFTTrainer, on the CPU.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import contextlib
import json
import math
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import datasets  # type: ignore[import-untyped]
import torch
import transformers
import trl
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from contenders import output_of, positive, program_path
from published import PAUSE_SECONDS, USUAL, folder_of, run

LENGTH = 1024  # of a packed sample; TRL's default
RATE = 2e-5
IGNORED = -100
# The lengths of prompts and answers are log-normal, with these medians and this deviation.
PROMPT, ANSWER, SIGMA = 45, 60, 0.8

Row = dict[str, list[int]]
Epoch = tuple[float, int]  # the seconds, and the updates


def draw_rows(count: int, vocabulary: int) -> list[Row]:
    rng = random.Random(0)
    rows = []
    for _ in range(count):
        prompt, answer = (
            [rng.randrange(vocabulary) for _ in range(min(math.ceil(length), LENGTH // 2))]
            for length in [rng.lognormvariate(math.log(usual), SIGMA) for usual in (PROMPT, ANSWER)]
        )
        rows.append({"input_ids": prompt + answer, "labels": [IGNORED] * len(prompt) + answer})
    return rows


def vitpar_epoch(scratch: Path, args: argparse.Namespace) -> Epoch:
    metrics = scratch / "metrics.jsonl"
    metrics.unlink(missing_ok=True)
    flags = f"""--sft --seq-length {LENGTH} --global-batch-size 1 --train-epochs 1 --lr {RATE}
        --weight-decay 0 --device cpu --threads {args.threads} {"--bf16" * args.bf16}""".split()
    flags += [
        f"--pretrained-checkpoint={scratch / 'base'}",
        f"--data-path={scratch / 'rows.jsonl'}",
    ]
    output_of(program_path("gpt"), *flags, "--metrics-file", metrics)
    steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    return sum(step["step_seconds"] for step in steps), len(steps)


class Stopwatch(transformers.TrainerCallback):
    """Adds up the steps, without what a trainer does between them."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.seconds -= time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += time.perf_counter()


class PlainHeadTrainer(SFTTrainer):
    """TRL's packing with the model's own loss. TRL's fused head has no kernel for a CPU."""

    def compute_loss(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        inputs = {**inputs, "use_cache": False}  # or the rows would see each other
        return transformers.Trainer.compute_loss(self, model, inputs, *more, **named)


PEERS: dict[str, Any] = {
    "`Trainer`": transformers.Trainer,
    "`SFTTrainer` with packing": SFTTrainer,
    "the same, with the model's own loss": PlainHeadTrainer,
}


def peer_epoch(kind: Any, folder: Path, rows: list[Row], scratch: Path, bf16: bool) -> Epoch:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    watch = Stopwatch()
    given: dict[str, Any] = {
        "train_dataset": datasets.Dataset.from_list(rows),
        "callbacks": [watch],
    }
    options: dict[str, Any] = {"num_train_epochs": 1, "learning_rate": RATE, "bf16": bf16}
    options |= {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
    trainer: Any
    if issubclass(kind, SFTTrainer):
        # Recomputation, which TRL turns on by default, would slow it down.
        options |= {"packing": True, "max_length": LENGTH, "gradient_checkpointing": False}
        config = SFTConfig(str(scratch), per_device_train_batch_size=1, **options)
        trainer = kind(model, config, processing_class=tokenizer, **given)
    else:
        usual = transformers.TrainingArguments(str(scratch), **options)
        pad = transformers.DataCollatorForSeq2Seq(tokenizer)
        trainer = kind(model, usual, data_collator=pad, **given)
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train()
    return watch.seconds, trainer.state.global_step


def print_table(args: argparse.Namespace) -> None:
    torch.set_num_threads(args.threads)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    folder = folder_of(args.model)
    rows = draw_rows(args.rows, json.loads((folder / "config.json").read_text())["vocab_size"])
    epochs: dict[str, list[Epoch]] = {name: [] for name in ("vitpar", *PEERS)}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        program = program_path("gpt").with_name("vitpar")
        output_of(
            program, "convert", "--input", folder, "--output", scratch / "base", "--to=vitpar"
        )
        for index in range(args.rounds):
            print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
            time.sleep(PAUSE_SECONDS)
            epochs["vitpar"].append(vitpar_epoch(scratch, args))
            for peer, kind in PEERS.items():
                epochs[peer].append(peer_epoch(kind, folder, rows, scratch, args.bf16))
    lengths = [len(row["labels"]) for row in rows]
    answers = sum(label != IGNORED for row in rows for label in row["labels"])
    speeds = {name: answers / median(turn[0] for turn in own) for name, own in epochs.items()}
    print("| trainer | updates | answer tokens/s | vitpar's speed |")
    print("| --- | ---: | ---: | ---: |")
    for name, speed in speeds.items():
        ratio = "" if name == "vitpar" else f"**{speeds['vitpar'] / speed:.2f}x**"
        print(f"| {name} | {epochs[name][0][1]} | {speed:.1f} | {ratio} |")
    print(
        f"\n- {args.model} in {'bf16' if args.bf16 else 'fp32'}; threads: {args.threads}. "
        f"transformers {transformers.__version__}, TRL {trl.__version__}, "
        f"PyTorch {torch.__version__}."
    )
    print(
        f"- {len(rows)} rows of {min(lengths)} to {max(lengths)} tokens; {answers} of their "
        f"{sum(lengths)} tokens are answers. Trainer pads batches of 8 rows, and the others update "
        f"after each packed sample of {LENGTH}. TRL's recomputation is off."
    )
    print(f"- All steps of one epoch; median of alternating rounds ({args.rounds}).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--bf16", action="store_true", help="mixed precision for all three")
    parser.add_argument("--rows", type=positive, default=32, help=USUAL)
    run(parser, print_table, rounds=1)


if __name__ == "__main__":
    main()
