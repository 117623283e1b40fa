"""torch.distributed.pipelining on two CPU ranks: pipeline_worker.py SCHEDULE gpt FLAGS...

It starts its second rank itself, and answers as worker.py does.
"""

import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, schedules

from model import Block, make_norm
from options import Options, parse_options
from worker import Step, mock_batch, serve

RANKS = 2


class Embedding(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.tokens = nn.Embedding(options.vocab_size, options.hidden_size)
        self.positions = nn.Parameter(torch.zeros(options.tokens, options.hidden_size))

    def forward(self, ids: Tensor) -> Tensor:
        return self.tokens(ids) + self.positions


def make_stage(options: Options, index: int, count: int) -> PipelineStage:
    parts: list[nn.Module] = [Embedding(options)] if index == 0 else []
    parts += [Block(options) for _ in range(options.num_layers // count)]
    if index == count - 1:
        parts += [make_norm(options), nn.Linear(options.hidden_size, options.vocab_size, False)]
    return PipelineStage(nn.Sequential(*parts), index, count, torch.device("cpu"))


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def training_step(name: str, options: Options, rank: int, store: str) -> Step:
    torch.set_num_threads(options.threads)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    kind = getattr(schedules, f"Schedule{name}")
    single = issubclass(kind, schedules.PipelineScheduleSingle)
    count = RANKS if single else 2 * RANKS
    second = count - 1 - rank if name in ("ZBVZeroBubble", "DualPipeV") else RANKS + rank
    held = [rank] if single else [rank, second]
    stages = [make_stage(options, index, count) for index in held]
    microbatches = options.batch_size // options.micro_batch_size
    schedule = kind(stages[0] if single else stages, microbatches, loss_fn=loss_of)
    parameters = [parameter for stage in stages for parameter in stage.submod.parameters()]
    optimizer = torch.optim.AdamW(parameters, options.lr, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        inputs, targets = mock_batch(options)
        schedule.step(
            *([inputs] if 0 in held else []),
            target=targets if count - 1 in held else None,
            return_outputs=False,
        )
        square = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None]) ** 2
        dist.all_reduce(square)
        nn.utils.clip_grads_with_norm_(parameters, options.clip_grad, square.sqrt(), foreach=True)
        optimizer.step()
        return square.item()

    return step


def follow(name: str, options: Options, store: str, orders: Connection) -> None:
    step = training_step(name, options, 1, store)
    while orders.recv():
        step()


def main() -> None:
    name, _, *flags = sys.argv[1:]
    options = parse_options("gpt", flags)
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store"
        second = context.Process(target=follow, args=(name, options, store, theirs), daemon=True)
        second.start()
        own_step = training_step(name, options, 0, store)

        def step() -> float:
            ours.send(True)
            return own_step()

        serve(step, options)
        ours.send(False)
        second.join()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
