"""PyTorch's data parallelism on two CPU ranks: zero_worker.py DDP|FSDP2 gpt FLAGS..."""

from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from model import Block
from options import Options
from trainer import make_model
from two_ranks import RANKS, serve_on_two_ranks
from worker import Step, mock_batch


def training_step(name: str, options: Options, _rank: int) -> Step:
    model = make_model(options)
    if name == "DDP":
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        mesh = init_device_mesh("cpu", (RANKS,))
        for module in (*(part for part in model.modules() if isinstance(part, Block)), model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    microbatch = replace(options, global_batch_size=options.micro_batch_size)
    count = options.batch_size // RANKS // options.micro_batch_size

    def step() -> float:
        optimizer.zero_grad()
        for left in reversed(range(count)):
            waits = isinstance(model, DistributedDataParallel) and left > 0
            with model.no_sync() if waits else nullcontext():  # type: ignore[operator]
                (model(*mock_batch(microbatch)) / options.tokens / options.batch_size).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), options.clip_grad, foreach=True)
        optimizer.step()
        return norm.item()

    return step


if __name__ == "__main__":
    serve_on_two_ranks(training_step)
