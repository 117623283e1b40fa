"""The PyTorch side of the benchmark: worker.py MODE gpt|vit FLAGS...

The mode is eager, compiled, matmul, or transformers-NAME for their experts of that name.
A line of standard input is a number of steps to run. The answer is one line of JSON.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from model import IGNORED_TARGET
from options import Kind, Options, parse_options
from trainer import Trainer

# Runs one step and returns a number read from its result, which waits for the device.
Step = Callable[[], float]


def mock_batch(options: Options) -> tuple[Tensor, Tensor]:
    batch, device = options.batch_size, options.device
    if options.kind == "vit" and options.task == "classify":
        patches = torch.rand(batch, options.patches, options.patch_elements, device=device)
        return patches, torch.randint(options.num_classes, (batch,), device=device)
    if options.kind == "vit":
        images = torch.rand(batch, *options.image_shape, options.num_channels, device=device)
        if options.task == "mae":
            return images, images
        if options.task == "segment":
            return images, torch.randint_like(images[..., 0], options.num_classes)
        pixels = options.image_shape if options.task == "dense" else []
        return images, torch.rand(batch, *pixels, options.outputs, device=device)
    ids = torch.randint(options.vocab_size, (batch, options.seq_length + 1), device=device)
    inputs, targets = ids[:, :-1].contiguous(), ids[:, 1:].contiguous()
    if options.eod_mask_loss:
        targets = targets.masked_fill(inputs == options.eod_id, IGNORED_TARGET)
    return inputs, targets


def make_trainer(options: Options, mode: str) -> Trainer:
    library, _, experts = mode.partition("-")
    if library != "transformers":
        return Trainer(options, compiled=mode == "compiled")
    from transformers_model import TransformersGpt  # only here, since its import takes seconds

    return Trainer(options, make=partial(TransformersGpt, experts=experts))


def training_step(options: Options, mode: str) -> Step:
    trainer = make_trainer(options, mode)

    def step() -> float:
        trainer.backward(*mock_batch(options))
        norm, _ = trainer.update()
        return norm.item()

    return step


def matmul_step(options: Options) -> tuple[Step, int]:
    """The three products of each of the step's linear layers and nothing else, and their FLOPs."""
    shapes = []  # the rows, inputs and outputs of each layer
    for stack, tokens in options.transformers:
        rows = options.batch_size * tokens
        for layer in range(stack.num_layers):
            shapes += stack.linear_shapes(layer, rows)
    shapes += [(rows, options.hidden_size, options.vocab_size)] if options.kind == "gpt" else []
    dtype = torch.bfloat16 if options.bf16 else torch.float32

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=options.device)

    # Layers of one shape share their tensors, so the caches are warmer than in a real step.
    tensors = {
        (n, i, o): (noise(n, i), noise(o, i), noise(n, o), noise(n, i), noise(o, i))
        for n, i, o in set(shapes)
    }

    def step() -> float:
        for shape in shapes:
            x, weight, y, x_grad, weight_grad = tensors[shape]
            torch.mm(x, weight.T, out=y)
            torch.mm(y, weight, out=x_grad)
            torch.mm(y.T, x, out=weight_grad)
        return weight_grad[0, 0].item()

    return step, sum(6 * math.prod(shape) for shape in shapes)


def peak_memory_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    # Not getrusage, whose peak is inherited from the parent process.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def timed(step: Step) -> float:
    start = time.perf_counter()
    if not math.isfinite(step()):
        raise FloatingPointError("a step's result is not finite")
    return time.perf_counter() - start


def serve(step: Step, options: Options, flops: int = 0) -> None:
    # Whatever a library or a compiler prints must not land among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        seconds = [timed(step) for _ in range(int(line))]
        torch.cuda.empty_cache()  # for the next contender
        answer = {
            "seconds": seconds,
            "peak_memory_bytes": peak_memory_bytes(options.device),
            "flops": flops,
            "torch": torch.__version__,
            "gpu": torch.cuda.get_device_name() if options.device == "cuda" else None,
        }
        print(json.dumps(answer), file=answers, flush=True)


def main() -> None:
    mode, kind, *flags = sys.argv[1:]
    options = parse_options(cast(Kind, kind), flags)
    if options.threads:
        torch.set_num_threads(options.threads)
    if mode == "matmul":
        step, flops = matmul_step(options)
    else:
        step, flops = training_step(options, mode), 0
    serve(step, options, flops)


if __name__ == "__main__":
    main()
