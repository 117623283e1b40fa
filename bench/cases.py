"""What the benchmark runs. A new row is one more entry in CASES."""

import math
from dataclasses import dataclass

from options import Kind, Options

TRAINING_FLAGS = """
    --hidden-dropout 0 --attention-dropout 0 --eval-iters 0
    --lr 1e-4 --lr-decay-style constant --weight-decay 0.1 --clip-grad 1
"""
COMMON_FLAGS = f"--mock-data {TRAINING_FLAGS}"


@dataclass(frozen=True)
class Load:
    batch: int
    warmup: int  # steps that a process runs before any is timed
    steps: int  # timed steps per round


@dataclass(frozen=True)
class Case:
    title: str
    kind: Kind
    flags: str  # these win over COMMON_FLAGS
    bf16: bool
    cpu: Load | None  # None: only for a GPU
    cuda: Load


LLAMA = """--normalization RMSNorm --position-embedding-type rope --rotary-base 500000 --swiglu
    --disable-bias-linear"""
# A vocabulary of bytes, so that attention is most of the step, as in the 3-D ViT.
LONG_GPT = """--num-layers 4 --hidden-size 384 --num-attention-heads 6 --seq-length 4096
    --vocab-size 256"""
# Few layers and a small vocabulary, so that the experts are most of the step.
SPARSE = f"""{LLAMA} --num-layers 3 --hidden-size 768 --num-attention-heads 12 --num-query-groups 4
    --seq-length 1024 --vocab-size 8192 --moe-grouped-gemm"""

VIT_3D = """--num-layers 4 --hidden-size 384 --num-attention-heads 6 --img-d 128 --img-h 128
    --img-w 128 --num-channels 1 --patch-dim 8 --pooling mean"""
VIT_B = """--num-layers 12 --hidden-size 768 --num-attention-heads 12 --img-h 224 --img-w 224
    --num-channels 3 --patch-dim 16 --pooling cls"""

CASES = {
    "gpt-small": Case(
        "small GPT",
        "gpt",
        """--num-layers 4 --hidden-size 128 --num-attention-heads 4 --seq-length 64
        --vocab-size 256 --disable-bias-linear --disable-bias-norm""",
        bf16=False,
        cpu=Load(batch=12, warmup=10, steps=100),
        cuda=Load(batch=1024, warmup=5, steps=20),
    ),
    "gpt2": Case(
        "GPT-2 124M",
        "gpt",
        """--num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 1024
        --vocab-size 50304 --activation gelu-tanh""",
        bf16=True,
        cpu=Load(batch=4, warmup=1, steps=1),
        cuda=Load(batch=16, warmup=5, steps=20),
    ),
    "llama": Case(
        "Llama-style 125M",
        "gpt",
        f"""{LLAMA} --num-layers 12 --hidden-size 768 --ffn-hidden-size 2432
        --num-attention-heads 12 --num-query-groups 4 --seq-length 1024 --vocab-size 50304""",
        bf16=True,
        cpu=Load(batch=1, warmup=1, steps=1),
        cuda=Load(batch=16, warmup=5, steps=20),
    ),
    "gpt-long": Case(
        "long GPT",
        "gpt",
        LONG_GPT,
        bf16=True,
        cpu=Load(batch=1, warmup=1, steps=2),
        cuda=Load(batch=16, warmup=5, steps=20),
    ),
    # One mock token in 256 ends a document.
    "packed": Case(
        "long GPT, packed documents",
        "gpt",
        f"{LONG_GPT} --eod-id 0 --reset-attention-mask --reset-position-ids --eod-mask-loss",
        bf16=True,
        cpu=Load(batch=1, warmup=2, steps=2),
        cuda=Load(batch=16, warmup=5, steps=20),
    ),
    "experts-8": Case(
        "Mixtral-style, 2 of 8 experts of width 2,048",
        "gpt",
        f"{SPARSE} --num-experts 8 --moe-router-topk 2 --moe-ffn-hidden-size 2048",
        bf16=True,
        cpu=Load(batch=4, warmup=2, steps=1),
        cuda=Load(batch=32, warmup=5, steps=20),
    ),
    "experts-64": Case(
        "Qwen3-MoE-style, 8 of 64 experts of width 256",
        "gpt",
        f"{SPARSE} --num-experts 64 --moe-router-topk 8 --moe-ffn-hidden-size 256 --qk-layernorm",
        bf16=True,
        cpu=Load(batch=4, warmup=2, steps=1),
        cuda=Load(batch=32, warmup=5, steps=20),
    ),
    "vit-s": Case(
        "ViT-S/16",
        "vit",
        """--num-layers 12 --hidden-size 384 --num-attention-heads 6 --img-h 224 --img-w 224
        --num-channels 3 --patch-dim 16 --num-classes 1000 --pooling cls --head-type linear""",
        bf16=True,
        cpu=Load(batch=16, warmup=1, steps=2),
        cuda=Load(batch=256, warmup=5, steps=20),
    ),
    "vit-3d": Case(
        "3-D ViT",
        "vit",
        f"{VIT_3D} --num-classes 20",
        bf16=True,
        cpu=Load(batch=1, warmup=1, steps=2),
        cuda=Load(batch=16, warmup=5, steps=20),
    ),
    "dense-3d": Case(
        "3-D ViT, dense",
        "vit",
        f"{VIT_3D} --task dense --num-targets 1",
        bf16=True,
        cpu=Load(batch=1, warmup=1, steps=2),
        cuda=Load(batch=16, warmup=5, steps=20),
    ),
    # The paper's model, whose decoder is the default one.
    "mae": Case(
        "MAE with ViT-B/16",
        "vit",
        f"{VIT_B} --task mae --norm-pix-loss --position-embedding-type sincos",
        bf16=True,
        cpu=Load(batch=8, warmup=1, steps=1),
        cuda=Load(batch=256, warmup=5, steps=20),
    ),
    "opt": Case(
        "OPT-125M with dropout",
        "gpt",
        """--num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 2048
        --vocab-size 50272 --activation relu --hidden-dropout 0.1 --attention-dropout 0.1""",
        bf16=True,
        cpu=Load(batch=1, warmup=1, steps=1),
        cuda=Load(batch=8, warmup=5, steps=20),
    ),
    "gpt-1.3b": Case(
        "GPT 1.3B",
        "gpt",
        """--num-layers 24 --hidden-size 2048 --num-attention-heads 16 --seq-length 2048
        --vocab-size 50304 --activation gelu-tanh""",
        bf16=True,
        cpu=None,
        cuda=Load(batch=4, warmup=3, steps=8),
    ),
    "llama-1b": Case(
        "Llama 3.2 1B's shape",
        "gpt",
        f"""{LLAMA} --num-layers 16 --hidden-size 2048 --ffn-hidden-size 8192
        --num-attention-heads 32 --num-query-groups 8 --seq-length 2048 --vocab-size 128256""",
        bf16=True,
        cpu=None,
        cuda=Load(batch=2, warmup=3, steps=8),
    ),
    "vit-b": Case(
        "ViT-B/16",
        "vit",
        f"{VIT_B} --num-classes 1000 --head-type linear",
        bf16=True,
        cpu=None,
        cuda=Load(batch=256, warmup=5, steps=20),
    ),
    "vit-l": Case(
        "ViT-L",
        "vit",
        """--num-layers 24 --hidden-size 1024 --num-attention-heads 16 --img-h 4096 --img-w 4096
        --num-channels 1 --patch-dim 16 --num-classes 20 --pooling mean""",
        bf16=True,
        cpu=None,
        cuda=Load(batch=1, warmup=1, steps=2),
    ),
}

FLOP_FORMULA = (
    "A step's FLOPs are 6 for each matrix weight and each token that it multiplies (4 for the "
    "patch projection, whose input needs no gradient), plus 12 x layers x width x sequence "
    "length for each token's attention, halved when it is causal. With packed documents, that "
    "length is the expected one of a token's document."
)


def document_length(options: Options) -> float:
    """The mean over tokens of their document's length, where ids are uniform as in mock data."""
    tokens = options.tokens
    if not options.reset_attention_mask:
        return tokens
    # Two tokens share a document if none ends at the first of them or between them.
    goes_on = 1 - 1 / options.vocab_size
    return 1 + 2 * sum((1 - gap / tokens) * goes_on**gap for gap in range(1, tokens))


def head_flops(options: Options) -> int:
    """Of one sample, for all that follows the encoder's blocks but a decoder's."""
    if options.kind == "gpt":
        return 6 * options.tokens * options.hidden_size * options.vocab_size
    if options.task == "mae":
        embed = (options.encoded_patches + options.class_tokens) * options.hidden_size
        return 6 * options.decoder_hidden_size * (embed + options.patches * options.patch_elements)
    if options.task in ("dense", "segment"):
        return 6 * options.patches * options.hidden_size * options.patch_outputs
    width = options.pooled_width
    return 6 * width * (options.outputs + (width if options.head_type == "tanh" else 0))


def step_flops(options: Options) -> float:
    flops: float = head_flops(options)
    if options.kind == "vit":
        flops += 4 * options.encoded_patches * options.patch_elements * options.hidden_size
    for stack, tokens in options.transformers:
        keys = document_length(stack) if stack.kind == "gpt" else 2 * tokens
        for layer in range(stack.num_layers):
            flops += 6 * sum(map(math.prod, stack.linear_shapes(layer, tokens)))
            flops += 6 * tokens * stack.hidden_size * keys
    return options.batch_size * flops
