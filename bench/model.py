"""The transformer and GPT in plain PyTorch: the benchmark's peer and the tests' reference."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from documents import WHOLE_SAMPLES, Documents, attend_within
from experts import ExpertMlp
from options import Options
from positions import Rotary, make_positions

IGNORED_TARGET = -100

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu-tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "squared-relu": lambda x: F.relu(x).square(),
}


class FusedLinear(nn.Linear):
    """Several of vitpar's linear layers, by name and width, as one matrix product."""

    def __init__(self, inputs: int, parts: dict[str, int], bias: bool) -> None:
        super().__init__(inputs, sum(parts.values()), bias)
        self.parts = parts

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.split(self(x), list(self.parts.values()), dim=-1)


def make_norm(options: Options, width: int | None = None) -> nn.Module:
    width = width or options.hidden_size
    if options.normalization == "RMSNorm":
        return nn.RMSNorm(width, options.norm_epsilon)
    bias = not options.disable_bias_norm
    return nn.LayerNorm(width, options.norm_epsilon, bias=bias)


class Attention(nn.Module):
    def __init__(self, options: Options, layer: int) -> None:
        super().__init__()
        if options.reset_attention_mask and options.attention_dropout:
            raise ValueError("--reset-attention-mask needs --attention-dropout 0 here")
        self.window = options.window_of(layer)
        if options.reset_attention_mask and self.window:
            raise ValueError("--reset-attention-mask does not go with --window-size here")
        self.options = options
        hidden, bias = options.hidden_size, not options.disable_bias_linear
        parts = {"query": options.query_width, "key": options.key_width, "value": options.key_width}
        self.qkv = FusedLinear(hidden, parts, bias or options.add_qkv_bias)
        self.query_norm, self.key_norm = (
            make_norm(options, options.head_dim) if options.qk_layernorm else nn.Identity()
            for _ in range(2)
        )
        self.output = nn.Linear(options.query_width, hidden, bias)
        self.rotary = Rotary(options) if options.is_rotated(layer) else None

    def forward(self, x: Tensor, documents: Documents) -> Tensor:
        batch, tokens, _ = x.shape
        query, key, value = (
            part.view(batch, tokens, -1, self.options.head_dim).transpose(1, 2)
            for part in self.qkv.split(x)
        )
        query, key = self.query_norm(query), self.key_norm(key)
        if self.rotary is not None:
            query = self.rotary(query, documents.positions)
            key = self.rotary(key, documents.positions)
        if documents.isolation is not None:
            context = attend_within(query, key, value, documents.isolation)
        else:
            mask = None
            if self.window:
                mask = x.new_ones(tokens, tokens, dtype=torch.bool).tril().triu(1 - self.window)
            context = F.scaled_dot_product_attention(
                query,
                key,
                value,
                mask,
                dropout_p=self.options.attention_dropout if self.training else 0.0,
                is_causal=self.options.kind == "gpt" and mask is None,
                enable_gqa=self.options.key_width != self.options.query_width,
            )
        return self.output(context.transpose(1, 2).reshape(batch, tokens, -1))


class Mlp(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        hidden, bias = options.hidden_size, not options.disable_bias_linear
        names = ("gate", "up") if options.swiglu else ("up",)
        self.up = FusedLinear(hidden, dict.fromkeys(names, options.mlp_width), bias)
        self.down = nn.Linear(options.mlp_width, hidden, bias)
        self.activation = None if options.swiglu else ACTIVATIONS[options.activation]

    def forward(self, x: Tensor) -> Tensor:
        if self.activation is None:
            gate, up = self.up.split(x)
            return self.down(F.silu(gate) * up)
        return self.down(self.activation(self.up(x)))


class BranchScale(nn.Module):
    """Layer scale, and then stochastic depth."""

    def __init__(self, options: Options, layer: int) -> None:
        super().__init__()
        self.weight = None
        if options.layer_scale:
            self.weight = nn.Parameter(torch.full((options.hidden_size,), options.layer_scale))
        self.drop_rate = options.drop_path_rate * layer / max(1, options.num_layers - 1)

    def forward(self, x: Tensor, draws: Tensor | None, branch: int) -> Tensor:
        if self.weight is not None:
            x = x * self.weight
        if draws is None or not self.drop_rate:
            return x
        return x * (draws[:, branch, None, None] >= self.drop_rate) / (1 - self.drop_rate)


class Block(nn.Module):
    def __init__(self, options: Options, layer: int) -> None:
        super().__init__()
        self.attention_norm = make_norm(options)
        self.attention = Attention(options, layer)
        self.attention_scale = BranchScale(options, layer)
        self.mlp_norm = make_norm(options)
        self.mlp = ExpertMlp(options, Mlp) if options.has_experts(layer) else Mlp(options)
        self.mlp_scale = BranchScale(options, layer)
        self.dropout = nn.Dropout(options.hidden_dropout)
        self.parallel_residual = options.parallel_residual

    def forward(
        self, x: Tensor, documents: Documents = WHOLE_SAMPLES, draws: Tensor | None = None
    ) -> Tensor:
        branch = self.attention(self.attention_norm(x), documents)
        attended = x + self.dropout(self.attention_scale(branch, draws, 0))
        branch = self.mlp(self.mlp_norm(x if self.parallel_residual else attended))
        return attended + self.dropout(self.mlp_scale(branch, draws, 1))


class Transformer(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.dropout = nn.Dropout(options.hidden_dropout)
        self.layers = nn.ModuleList(Block(options, layer) for layer in range(options.num_layers))
        self.final_norm = make_norm(options)

    def forward(
        self, x: Tensor, documents: Documents = WHOLE_SAMPLES, draws: Tensor | None = None
    ) -> Tensor:
        """draws: [batch, layers, 2], uniform numbers for each branch's stochastic depth."""
        x = self.dropout(x)
        for index, layer in enumerate(self.layers):
            x = layer(x, documents, None if draws is None else draws[:, index])
        return self.final_norm(x)


class Gpt(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.embedding = nn.Embedding(options.vocab_size, options.hidden_size)
        self.positions = make_positions(options)
        self.transformer = Transformer(options)
        self.z_loss = options.z_loss_coeff
        self.head = None
        if options.untie_embeddings_and_output_weights:
            self.head = nn.Linear(options.hidden_size, options.vocab_size, bias=False)

    def forward(self, ids: Tensor, targets: Tensor, documents: Documents = WHOLE_SAMPLES) -> Tensor:
        """The summed loss. ids, targets: [batch, tokens]."""
        x = self.embedding(ids)
        if self.positions is not None:
            table = self.positions.weight
            x = x + (
                table if documents.positions is None else F.embedding(documents.positions, table)
            )
        head = self.embedding if self.head is None else self.head
        logits = F.linear(self.transformer(x, documents), head.weight)
        loss = F.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED_TARGET, reduction="sum"
        )
        if self.z_loss:
            squares = logits.logsumexp(-1).square() * (targets != IGNORED_TARGET)
            loss = loss + self.z_loss * squares.sum()
        return loss


def logical_views(model: nn.Module, *, gradients: bool = False) -> dict[str, Tensor]:
    """Views of the weights, or of their gradients, under vitpar's names."""
    views = {}
    for name, parameter in model.named_parameters():
        tensor = parameter.grad if gradients else parameter.detach()
        if tensor is None:
            raise ValueError(f"{name} has no gradient")
        path, _, leaf = name.rpartition(".")
        module = model.get_submodule(path)
        if isinstance(module, FusedLinear):
            parent = path.rpartition(".")[0]
            pieces = torch.split(tensor, list(module.parts.values()))
            for part, piece in zip(module.parts, pieces, strict=True):
                views[f"{parent}.{part}.{leaf}"] = piece
        else:
            views[name] = tensor
    return views
