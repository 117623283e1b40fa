"""Trains the compiled PyTorch GPT on a text's bytes: learner.py TEXT EVAL_INTERVAL FLAGS...

The last tenth of the text is for validation. As in vitpar, the samples do not overlap, and each
epoch takes them in a new order. --metrics-file gets rows with vitpar's keys.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from contenders import has_bf16
from muon import SIMPLE, orthogonalize, pytorch_muon
from options import parse_options
from trainer import Trainer


def iterate_in_fp32() -> None:
    """torch.optim.Muon always iterates in bf16, which is very slow without the instructions."""
    module = sys.modules[torch.optim.Muon.__module__]
    assert hasattr(module, "_zeropower_via_newtonschulz")
    vars(module)["_zeropower_via_newtonschulz"] = lambda update, _, steps, __: orthogonalize(
        update, SIMPLE * steps
    )


def batches(samples: Tensor, size: int) -> Iterator[Tensor]:
    order = torch.empty(0, dtype=torch.long)
    while True:
        if len(order) < size:
            order = torch.cat([order, torch.randperm(len(samples))])
        yield samples[order[:size]]
        order = order[size:]


@torch.no_grad()
def mean_loss(trainer: Trainer, samples: Tensor) -> float:
    total = sum(trainer.model(part[:, :-1], part[:, 1:]).item() for part in samples.split(64))
    return total / samples[:, 1:].numel()


def main() -> None:
    text, interval, *flags = sys.argv[1:]
    options = parse_options("gpt", flags)
    if options.threads:
        torch.set_num_threads(options.threads)
    if not has_bf16(options.device):
        iterate_in_fp32()
    ids = torch.tensor(list(Path(text).read_bytes()), device=options.device)
    train, valid = (
        part.unfold(0, options.seq_length + 1, options.seq_length)
        for part in ids.tensor_split([round(0.9 * len(ids))])
    )
    trainer = Trainer(options, compiled=True, muon=pytorch_muon)

    rows = []
    start = time.perf_counter()
    for step, batch in enumerate(
        islice(batches(train, options.batch_size), options.train_iters), 1
    ):
        trainer.backward(batch[:, :-1].contiguous(), batch[:, 1:].contiguous())
        trainer.update()[0].item()
        seconds = time.perf_counter() - start
        rows.append({"split": "train", "iteration": step, "step_seconds": seconds})
        if options.eval_iters and (step % int(interval) == 0 or step == options.train_iters):
            rows.append({"split": "valid", "iteration": step, "loss": mean_loss(trainer, valid)})
        start = time.perf_counter()
    Path(options.metrics_file).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
