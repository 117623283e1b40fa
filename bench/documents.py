"""Packed documents in plain PyTorch: their positions, and attention within each."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from options import Options


class Documents(NamedTuple):
    """What a model is told of a microbatch's documents. By default a sample is one."""

    positions: Tensor | None = None  # [batch, tokens], if each document's start at 0
    # If a token sees only its own document: that one's number, [batch, tokens], or on a GPU a mask.
    isolation: Tensor | BlockMask | None = None


WHOLE_SAMPLES = Documents()


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)


def block_mask(numbers: Tensor) -> BlockMask:
    def sees(sample: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (numbers[sample, query] == numbers[sample, key])

    batch, tokens = numbers.shape
    create = compiled(create_block_mask) if numbers.is_cuda else create_block_mask
    return create(sees, batch, None, tokens, tokens, device=numbers.device)


def find_documents(ids: Tensor, options: Options) -> Documents:
    """An end-of-document token is the last of its document."""
    if not options.reset_attention_mask and not options.reset_position_ids:
        return WHOLE_SAMPLES
    ends = (ids == options.eod_id).long()
    numbers = ends.cumsum(1) - ends
    places = torch.arange(ids.size(1), device=ids.device)
    positions = places - torch.searchsorted(numbers, numbers)
    isolation = None
    if options.reset_attention_mask:
        isolation = block_mask(numbers) if ids.is_cuda else numbers
    return Documents(positions if options.reset_position_ids else None, isolation)


def attend_to_each(query: Tensor, key: Tensor, value: Tensor, numbers: Tensor) -> Tensor:
    """A call for each document, which skips all that a dense mask would compute and then hide."""
    lengths = torch.cat([row.bincount() for row in numbers]).tolist()
    parts = (x.transpose(1, 2).flatten(0, 1).split(lengths) for x in (query, key, value))
    grouped = key.size(1) != query.size(1)
    contexts = []
    for document in zip(*parts, strict=True):
        q, k, v = (x.unsqueeze(0).transpose(1, 2) for x in document)
        context = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped)
        contexts.append(context.transpose(1, 2))
    return torch.cat(contexts, dim=1).view(*numbers.shape, query.size(1), -1).transpose(1, 2)


# Its shapes change with every batch, so it runs between the compiled parts of a model.
attend_to_each_eagerly: Callable[..., Tensor] = torch.compiler.disable(attend_to_each)


def attend_within(
    query: Tensor, key: Tensor, value: Tensor, isolation: Tensor | BlockMask
) -> Tensor:
    """Causal, with no dropout; all are [batch, heads, tokens, head_dim].

    FlexAttention has no backward on the CPU, and is a fused kernel only when it is compiled.
    """
    if isinstance(isolation, Tensor):
        return attend_to_each_eagerly(query, key, value, isolation)
    flex: Callable[..., Any] = flex_attention
    if not torch.compiler.is_compiling():
        flex = compiled(flex_attention)
    return flex(query, key, value, block_mask=isolation, enable_gqa=key.size(1) != query.size(1))
