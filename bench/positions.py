"""Learned, sinusoidal and rotary positions in plain PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from options import Options


def plain_frequencies(channels: int, base: float) -> Tensor:
    """[channels / 2] in fp64: base^(-2i / channels)."""
    return torch.pow(base, -torch.arange(0, channels, 2, dtype=torch.float64) / channels)


def llama3_frequency(frequency: float, options: Options) -> float:
    """By the frequency's wavelength, with Llama 3's bounds of 1 and 4 turns."""
    turns = options.rope_original_max_position_embeddings / (2 * math.pi / frequency)
    slowed = frequency / options.rope_scaling_factor
    if turns < 1:
        return slowed
    return frequency if turns > 4 else slowed + (turns - 1) / 3 * (frequency - slowed)


def yarn_frequencies(plain: Tensor, options: Options) -> Tensor:
    """By the frequency's channel, with YaRN's bounds of 32 turns and 1."""
    first_turns = options.yarn_original_max_position_embeddings / (2 * math.pi)
    fast, slow = (len(plain) * math.log(first_turns / n, options.rotary_base) for n in (32, 1))
    begin, end = max(math.floor(fast), 0), min(math.ceil(slow), 2 * len(plain) - 1)
    ramp = ((torch.arange(len(plain), dtype=torch.float64) - begin) / (end - begin)).clamp(0, 1)
    return plain * (1 - ramp) + plain / options.rotary_scaling_factor * ramp


def rotary_frequencies(options: Options) -> Tensor:
    plain = plain_frequencies(options.rotary_channels, options.rotary_base)
    if options.position_embedding_type == "yarn":
        return yarn_frequencies(plain, options)
    if options.use_rope_scaling:
        return plain.new_tensor([llama3_frequency(one, options) for one in plain.tolist()])
    return plain / options.rotary_seq_len_interpolation_factor


def position_angles(tokens: int, frequencies: Tensor) -> Tensor:
    return torch.outer(torch.arange(tokens, dtype=torch.float64), frequencies)


def axial_angles(options: Options, channels: int, base: float) -> list[Tensor]:
    """For x, y and then z, each with an equal share of the channels: [patches, pairs]."""
    coordinates = torch.cartesian_prod(*(torch.arange(side).double() for side in options.grid))
    frequencies = plain_frequencies(2 * (channels // 2 // len(options.grid)), base)
    return [torch.outer(axis, frequencies) for axis in reversed(coordinates.unbind(1))]


class FixedPositions(nn.Module):
    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.weight = nn.Buffer(table)


def make_positions(options: Options) -> nn.Embedding | FixedPositions | None:
    """A module whose weight, [tokens, hidden], is added to the input."""
    width = options.hidden_size
    if options.position_embedding_type == "learned_absolute":
        return nn.Embedding(options.tokens, width)
    if options.position_embedding_type == "sinusoidal":
        angles = position_angles(options.tokens, plain_frequencies(width, 10000.0))
        return FixedPositions(torch.stack((angles.sin(), angles.cos()), dim=-1).flatten(1))
    if options.position_embedding_type == "sincos":
        axes = axial_angles(options, width, 10000.0)
        table = torch.cat([wave for axis in axes for wave in (axis.sin(), axis.cos())], dim=1)
        return FixedPositions(F.pad(table, (0, width - table.size(1), options.class_tokens, 0)))
    return None


class Rotary(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        if options.kind == "vit":
            axes = axial_angles(options, options.rotary_channels, options.axial_rope_base)
            angles = F.pad(torch.cat(axes, dim=1), (0, 0, options.class_tokens, 0))
        else:
            angles = position_angles(options.tokens, rotary_frequencies(options))
        magnitude = 1 + 0.1 * math.log(options.rotary_scaling_factor)
        self.cos = nn.Buffer(magnitude * angles.cos())
        self.sin = nn.Buffer(magnitude * angles.sin())

    def forward(self, x: Tensor, positions: Tensor | None) -> Tensor:
        """x: [batch, heads, tokens, head_dim]; positions: [batch, tokens], or 0, 1 and so on."""
        cos, sin = (
            table if positions is None else table[positions].unsqueeze(1)
            for table in (self.cos, self.sin)
        )
        half = cos.size(-1)
        a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
        rotated = (a * cos - b * sin, b * cos + a * sin)
        return torch.cat((*rotated, rest), dim=-1).type_as(x)
