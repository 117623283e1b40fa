"""One training step in plain PyTorch, by Megatron-LM's rules."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from documents import find_documents
from model import IGNORED_TARGET, make_model
from options import Options


def learning_rate(options: Options, updates: int) -> float:
    """The rate of the update that follows `updates` earlier ones."""
    warmup = options.lr_warmup_iters
    if updates < warmup:
        return options.lr * updates / warmup
    if options.lr_decay_style == "constant":
        return options.lr
    done = min(1.0, (updates - warmup) / max(1, options.train_iters - warmup))
    left = (1 + math.cos(math.pi * done)) / 2 if options.lr_decay_style == "cosine" else 1 - done
    return options.min_lr + (options.lr - options.min_lr) * left


class Trainer:
    """A step is `backward`, then `update`. Neither waits for the device."""

    def __init__(self, options: Options, *, compiled: bool = False) -> None:
        torch.manual_seed(options.seed)
        self.options = options
        self.model = make_model(options)
        self.summed_loss: Callable[..., Tensor] = self.model
        if compiled:
            whole = not (options.reset_attention_mask and options.device == "cpu")
            self.summed_loss = torch.compile(self.model, fullgraph=whole, dynamic=False)
        self.parameters = list(self.model.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.dim() > 1]},
            {"params": [p for p in self.parameters if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups,
            betas=(options.adam_beta1, options.adam_beta2),
            eps=options.adam_eps,
            weight_decay=options.weight_decay,
            # As a reference, in fp64, it must not share a fused kernel with what it checks.
            fused=not options.fp64,
        )
        self.updates = 0

    def backward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss over a global batch's valid targets. Its gradients stay in the model."""
        options = self.options
        self.optimizer.zero_grad()
        count = (targets != IGNORED_TARGET).sum()
        losses = []
        for start in range(0, len(inputs), options.micro_batch_size):
            samples = slice(start, start + options.micro_batch_size)
            told = [find_documents(inputs[samples], options)] if options.kind == "gpt" else []
            with torch.autocast(options.device, torch.bfloat16, enabled=options.bf16):
                loss = self.summed_loss(inputs[samples], targets[samples], *told) / count
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def update(self) -> tuple[Tensor, float]:
        """Clips and updates. Returns the gradient norm before clipping, and the rate used."""
        limit = self.options.clip_grad or math.inf
        norm = nn.utils.clip_grad_norm_(self.parameters, limit, foreach=True)
        rate = learning_rate(self.options, self.updates)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.updates += 1
        return norm, rate
