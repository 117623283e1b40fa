"""Muon in plain PyTorch, a matrix at a time, as the reference for vitpar's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from options import Options

Coefficients = tuple[float, float, float]

SIMPLE = [(3.4445, -4.7750, 2.0315)]
QUINTIC = [
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
]


def orthogonalize(matrix: Tensor, steps: Sequence[Coefficients]) -> Tensor:
    is_tall = matrix.size(0) > matrix.size(1)
    x = (matrix.T if is_tall else matrix) / matrix.norm().clamp(min=1e-7)
    for a, b, c in steps:
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if is_tall else x


class PlainMuon(torch.optim.Optimizer):
    """The iteration runs in the weights' type."""

    def __init__(self, groups: list[dict[str, object]], options: Options) -> None:
        super().__init__(groups, {})
        self.options = options
        known = SIMPLE if options.muon_coefficient_type == "simple" else QUINTIC
        self.steps = [known[i % len(known)] for i in range(options.muon_num_ns_steps)]

    def scale(self, rows: int, columns: int) -> float:
        squares = {
            "spectral": max(rows, columns),
            "unit_rms_norm": rows / columns,
            "shape_scaling": max(1, rows / columns),
        }
        options = self.options
        return options.muon_extra_scale_factor * math.sqrt(squares[options.muon_scale_mode])

    def step(self) -> None:  # type: ignore[override]
        beta = self.options.muon_momentum
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].get("momentum", 0)
                momentum = beta * momentum + (1 - beta) * weight.grad
                self.state[weight]["momentum"] = momentum
                if self.options.muon_nesterov:
                    momentum = beta * momentum + (1 - beta) * weight.grad
                update = self.scale(*weight.shape) * orthogonalize(momentum, self.steps)
                weight -= group["lr"] * (update + group["weight_decay"] * weight)


def pytorch_muon(groups: list[dict[str, object]], options: Options) -> torch.optim.Optimizer:
    """`torch.optim.Muon`, whose update has the spectral scale times 0.2."""
    if (options.muon_scale_mode, options.muon_extra_scale_factor) != ("spectral", 0.2):
        raise ValueError("torch.optim.Muon needs --muon-extra-scale-factor 0.2 here")
    return torch.optim.Muon(
        groups,
        momentum=options.muon_momentum,
        nesterov=options.muon_nesterov,
        ns_steps=options.muon_num_ns_steps,
        adjust_lr_fn="match_rms_adamw",
    )
