"""One training step in plain PyTorch, by Megatron-LM's rules."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from documents import find_documents
from experts import Router
from model import IGNORED_TARGET, FusedLinear, Gpt
from muon import PlainMuon
from options import Options
from vit import TASKS, Draws, draw


def make_model(options: Options) -> nn.Module:
    """Initialised as in Megatron-LM. Under --bf16 the weights stay in fp32."""
    model = Gpt(options) if options.kind == "gpt" else TASKS[options.task](options)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        elif name.endswith(("output.weight", "down.weight")):
            std = options.init_method_std / math.sqrt(2 * options.num_layers)
            given = options.output_init_std
            nn.init.normal_(parameter, std=std if given < 0 else given)
        elif not name.endswith(("norm.weight", "scale.weight")):
            nn.init.normal_(parameter, std=options.init_method_std)
    return model.to(options.device, torch.float64 if options.fp64 else torch.float32)


def muon_matrices(model: nn.Module, options: Options) -> dict[str, list[int]]:
    """The blocks' weights by name, each with the rows of the matrices that it stacks."""
    return {
        f"{name}.weight": (
            list(module.parts.values())
            if isinstance(module, FusedLinear)
            and not (options.muon_no_split_qkv and "query" in module.parts)
            else [module.out_features]
        )
        for name, module in model.named_modules()
        if options.optimizer == "muon" and isinstance(module, nn.Linear) and ".layers." in name
    }


def parameter_groups(named: Iterable[tuple[str, Tensor]], options: Options) -> list[dict[str, Any]]:
    """Vectors do not decay. Under --layer-decay the rate's `factor` falls towards the input."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in named:
        block = re.match(r"transformer\.layers\.(\d+)", name)
        depth = options.num_layers - int(block[1]) if block else 0
        if name.startswith(("patches.", "class_token", "positions.")):
            depth = options.num_layers + 1
        decay = options.weight_decay if parameter.dim() > 1 else 0.0
        groups.setdefault((options.layer_decay**depth, decay), []).append(parameter)
    return [
        {"params": parameters, "factor": factor, "weight_decay": decay}
        for (factor, decay), parameters in groups.items()
    ]


def learning_rate(options: Options, updates: int) -> float:
    """The rate of the update that follows `updates` earlier ones."""
    warmup = options.lr_warmup_iters
    if updates < warmup:
        return options.lr * updates / warmup
    if options.lr_decay_style == "constant":
        return options.lr
    if options.lr_decay_style == "WSD":
        length = options.lr_wsd_decay_fraction * options.train_iters
        done = max(0.0, 1 - (options.train_iters - updates) / length)
        left = 1 - done if options.lr_wsd_decay_style == "linear" else 2 ** (1 - done) - 1
        return options.min_lr + (options.lr - options.min_lr) * left
    done = min(1.0, (updates - warmup) / max(1, options.train_iters - warmup))
    left = (1 + math.cos(math.pi * done)) / 2 if options.lr_decay_style == "cosine" else 1 - done
    return options.min_lr + (options.lr - options.min_lr) * left


class Trainer:
    """A step is `backward`, then `update`. Neither waits for the device."""

    def __init__(
        self,
        options: Options,
        *,
        compiled: bool = False,
        make: Callable[[Options], nn.Module] = make_model,
        muon: Callable[[list[dict[str, Any]], Options], torch.optim.Optimizer] = PlainMuon,
    ) -> None:
        torch.manual_seed(options.seed)
        self.options = options
        self.model = make(options)
        self.routers = [module for module in self.model.modules() if isinstance(module, Router)]
        # The last step's means over the samples and the routers: the balance loss and the z-loss.
        self.router_losses = torch.zeros(2)
        self.loss: Callable[..., Tensor] = self.model
        if compiled:
            whole = not (options.reset_attention_mask and options.device == "cpu")
            self.loss = torch.compile(self.model, fullgraph=whole, dynamic=False)
        self.parameters = list(self.model.parameters())
        named = dict(self.model.named_parameters())
        # Muon gets a view of each matrix in a fused weight.
        self.matrices = {
            name: (named.pop(name), rows)
            for name, rows in muon_matrices(self.model, options).items()
        }
        self.views = [
            (name, view)
            for name, (weight, rows) in self.matrices.items()
            for view in torch.split(weight.detach(), rows)
        ]
        adam = torch.optim.AdamW(
            parameter_groups(named.items(), options),
            betas=(options.adam_beta1, options.adam_beta2),
            eps=options.adam_eps,
            # As a reference, in fp64, it must not share a fused kernel with what it checks.
            fused=not options.fp64,
        )
        self.optimizers: list[torch.optim.Optimizer] = [adam]
        if self.views:
            self.optimizers.append(muon(parameter_groups(self.views, options), options))
        self.updates = 0

    def backward(self, inputs: Tensor, targets: Tensor, draws: Draws | None = None) -> Tensor:
        """The mean loss over a global batch's valid targets. Its gradients stay in the model."""
        options = self.options
        self.model.zero_grad()
        self.router_losses = torch.zeros((), device=options.device)
        autocast = torch.autocast(options.device, torch.bfloat16, enabled=options.bf16)
        if options.kind == "vit":  # in one piece, which is how its losses are defined
            with autocast:
                loss = self.loss(inputs, targets, draws or draw(options, len(inputs)))
            self.with_router_losses(loss, len(inputs)).backward()
            return loss.detach()
        count = (targets != IGNORED_TARGET).sum()
        losses = []
        for start in range(0, len(inputs), options.micro_batch_size):
            samples = slice(start, start + options.micro_batch_size)
            documents = find_documents(inputs[samples], options)
            with autocast:
                loss = self.loss(inputs[samples], targets[samples], documents) / count
            self.with_router_losses(loss, len(inputs)).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def with_router_losses(self, loss: Tensor, samples: int) -> Tensor:
        options = self.options
        for router in self.routers:
            balance, z = router.balance_loss / samples, router.z_loss.to(loss) / samples
            loss = loss + options.moe_aux_loss_coeff * balance + options.moe_z_loss_coeff * z
            own = torch.stack([balance, z]).detach() / len(self.routers)
            self.router_losses = self.router_losses + own
        return loss

    def update(self) -> tuple[Tensor, float]:
        """Clips and updates. Returns the gradient norm before clipping, and the rate used."""
        limit = self.options.clip_grad or math.inf
        norm = nn.utils.clip_grad_norm_(self.parameters, limit, foreach=True)
        rate = learning_rate(self.options, self.updates)
        gradients = (
            part
            for weight, rows in self.matrices.values()
            for part in torch.split(cast(Tensor, weight.grad), rows)
        )
        for (_, view), gradient in zip(self.views, gradients, strict=True):
            view.grad = gradient
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            optimizer.step()
        for router in self.routers:
            router.end_step()
        self.updates += 1
        return norm, rate
