"""A mixture of experts in PyTorch: a loop as the tests' reference, grouped matmuls as a peer."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from options import Options


class Router(nn.Linear):
    """Keeps the losses of its last call, summed over the samples, and counts its choices."""

    loads: Tensor
    choice_bias: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__(options.hidden_size, options.num_experts, bias=False)
        self.options = options
        self.register_buffer("loads", torch.zeros(options.num_experts, dtype=torch.long))
        self.register_buffer("choice_bias", torch.zeros(options.num_experts))
        self.balance_loss = self.z_loss = torch.zeros(())

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """x: [batch, tokens, hidden]. Returns the experts and their gates: [all tokens, top_k]."""
        options, top_k = self.options, self.options.moe_router_topk
        logits = self(x).to(self.weight.dtype)
        is_sigmoid = options.moe_router_score_function == "sigmoid"
        scores = logits.sigmoid() if is_sigmoid else logits.softmax(-1)
        experts = own_choice = scores.topk(top_k).indices
        if options.moe_router_enable_expert_bias:
            experts = (scores + self.choice_bias).topk(top_k).indices
        gates = scores.gather(-1, experts)
        if top_k > 1 if is_sigmoid else not options.moe_router_pre_softmax:
            gates = gates / gates.sum(-1, keepdim=True)

        def counts(chosen: Tensor) -> Tensor:
            return torch.zeros_like(scores).scatter(-1, chosen, 1).sum(1)

        self.loads += counts(experts).sum(0).long()
        shares = counts(own_choice) / (top_k * x.shape[1])
        probabilities = (scores / scores.sum(-1, keepdim=True) if is_sigmoid else scores).mean(1)
        self.balance_loss = options.num_experts * (shares * probabilities).sum()
        if options.moe_z_loss_coeff:
            self.z_loss = logits.logsumexp(-1).square().mean(1).sum()
        return experts.flatten(0, 1), gates.flatten(0, 1) * options.moe_router_topk_scaling_factor

    def end_step(self) -> None:
        if self.options.moe_router_enable_expert_bias:
            surplus = self.loads * len(self.loads) - self.loads.sum()
            self.choice_bias -= (
                surplus.sign().to(self.choice_bias) * self.options.moe_router_bias_update_rate
            )
        self.loads.zero_()


class LoopedExperts(nn.ModuleList):
    def forward(self, x: Tensor, experts: Tensor, gates: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for number, expert in enumerate(self):
            tokens, choices = torch.where(experts == number)
            total = total.index_add(0, tokens, expert(x[tokens]) * gates[tokens, choices, None])
        return total


class GroupedExperts(nn.Module):
    """SwiGLU without biases, as in Mixtral and Qwen3-MoE."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        if not options.swiglu or not options.disable_bias_linear:
            raise ValueError("--moe-grouped-gemm needs --swiglu and --disable-bias-linear here")
        count, hidden, width = options.num_experts, options.hidden_size, options.expert_width
        self.dtype = torch.bfloat16 if options.bf16 else torch.float32
        self.up = nn.ParameterDict({"weight": torch.empty(count, 2 * width, hidden)})
        self.down = nn.ParameterDict({"weight": torch.empty(count, hidden, width)})

    def forward(self, x: Tensor, experts: Tensor, gates: Tensor) -> Tensor:
        up, down = (layer["weight"].to(self.dtype).mT for layer in (self.up, self.down))
        by_expert, order = experts.flatten().sort(stable=True)
        numbers = torch.arange(len(up), device=x.device)
        ends = torch.searchsorted(by_expert, numbers, right=True, out_int32=True)
        rows = x.to(self.dtype)[order // experts.shape[1]]
        gate, value = F.grouped_mm(rows, up, offs=ends).chunk(2, -1)
        results = F.grouped_mm(F.silu(gate) * value, down, offs=ends)
        by_token = results[order.argsort()].unflatten(0, experts.shape)
        return (by_token * gates[..., None]).sum(1)


class ExpertMlp(nn.Module):
    def __init__(self, options: Options, make_mlp: Callable[[Options], nn.Module]) -> None:
        super().__init__()
        self.router = Router(options)
        expert = replace(options, ffn_hidden_size=options.expert_width)
        self.experts = (
            GroupedExperts(options)
            if options.moe_grouped_gemm
            else LoopedExperts(make_mlp(expert) for _ in range(options.num_experts))
        )
        width = options.moe_shared_expert_intermediate_size
        self.shared = make_mlp(replace(options, ffn_hidden_size=width)) if width else None

    def forward(self, x: Tensor) -> Tensor:
        routed = self.experts(x.flatten(0, 1), *self.router.route(x)).view_as(x)
        return routed if self.shared is None else routed + self.shared(x)
