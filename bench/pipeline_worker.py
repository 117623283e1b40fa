"""torch.distributed.pipelining on two CPU ranks: pipeline_worker.py SCHEDULE gpt FLAGS..."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, schedules

from model import Block, make_norm
from options import Options
from two_ranks import RANKS, serve_on_two_ranks
from worker import Step, mock_batch


class Embedding(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.tokens = nn.Embedding(options.vocab_size, options.hidden_size)
        self.positions = nn.Parameter(torch.zeros(options.tokens, options.hidden_size))

    def forward(self, ids: Tensor) -> Tensor:
        return self.tokens(ids) + self.positions


def make_stage(options: Options, index: int, count: int) -> PipelineStage:
    parts: list[nn.Module] = [Embedding(options)] if index == 0 else []
    parts += [Block(options, layer) for layer in range(options.num_layers // count)]
    if index == count - 1:
        parts += [make_norm(options), nn.Linear(options.hidden_size, options.vocab_size, False)]
    return PipelineStage(nn.Sequential(*parts), index, count, torch.device("cpu"))


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def training_step(name: str, options: Options, rank: int) -> Step:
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


if __name__ == "__main__":
    serve_on_two_ranks(training_step)
