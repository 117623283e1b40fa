"""The flags of pretrain_gpt and pretrain_vit, so that one list drives vitpar and PyTorch."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args, get_origin, get_type_hints

Kind = Literal["gpt", "vit"]
Positions = Literal["learned_absolute", "sinusoidal", "sincos", "rope", "yarn"]
Task = Literal["classify", "multilabel", "regress", "dense", "segment", "mae"]


@dataclass(frozen=True)
class Options:
    """Every field but `kind` is a flag. A size of 0 stands for a flag that was not given."""

    kind: Kind

    num_layers: int = 0
    hidden_size: int = 0
    ffn_hidden_size: int = 0
    num_attention_heads: int = 0
    num_query_groups: int = 0
    kv_channels: int = 0
    qk_layernorm: bool = False
    normalization: Literal["LayerNorm", "RMSNorm"] = "LayerNorm"
    norm_epsilon: float = 1e-5
    activation: Literal["gelu", "gelu-tanh", "relu", "squared-relu"] = "gelu"
    swiglu: bool = False
    disable_bias_linear: bool = False
    add_qkv_bias: bool = False
    disable_bias_norm: bool = False
    parallel_residual: bool = False
    position_embedding_type: Positions = "learned_absolute"
    rotary_percent: float = 1.0
    rotary_base: float = 10000.0
    no_rope_freq: int = 0
    rotary_seq_len_interpolation_factor: float = 1.0
    use_rope_scaling: bool = False
    rope_scaling_factor: float = 8.0
    rope_original_max_position_embeddings: int = 8192
    rotary_scaling_factor: float = 1.0
    yarn_original_max_position_embeddings: int = 4096
    window_size: str = "-1,0"
    window_attn_skip_freq: int = 0
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    init_method_std: float = 0.02
    output_init_std: float = -1.0  # below 0: not given
    layer_scale: float = 0.0
    drop_path_rate: float = 0.0

    num_experts: int = 1
    moe_router_topk: int = 2
    moe_ffn_hidden_size: int = 0
    moe_layer_freq: int = 1
    moe_shared_expert_intermediate_size: int = 0
    moe_router_score_function: Literal["softmax", "sigmoid"] = "softmax"
    moe_router_pre_softmax: bool = False
    moe_router_topk_scaling_factor: float = 1.0
    moe_router_enable_expert_bias: bool = False
    moe_router_bias_update_rate: float = 1e-3
    moe_aux_loss_coeff: float = 0.01
    moe_z_loss_coeff: float = 0.0
    moe_grouped_gemm: bool = False  # vitpar's matmuls are always grouped

    seq_length: int = 0
    vocab_size: int = 0
    untie_embeddings_and_output_weights: bool = False
    eod_mask_loss: bool = False
    eod_id: int = 0
    reset_attention_mask: bool = False
    reset_position_ids: bool = False
    z_loss_coeff: float = 0.0

    img_h: int = 0
    img_w: int = 0
    img_d: int = 0
    num_channels: int = 0
    num_classes: int = 0
    patch_dim: tuple[int, ...] = (16,)
    pooling: Literal["cls", "mean", "cls-mean"] = "cls"
    head_type: Literal["linear", "tanh"] = "linear"
    axial_rope_base: float = 100.0
    label_smoothing: float = 0.0
    layer_decay: float = 1.0

    task: Task = "classify"
    loss: Literal["", "mse", "l1", "ce", "ce-dice"] = ""
    num_targets: int = 0
    latitudes: tuple[float, ...] = ()  # in place of --latitude-weights, which reads a file's
    mask_ratio: float = 0.75
    norm_pix_loss: bool = False
    decoder_num_layers: int = 8
    decoder_hidden_size: int = 512
    decoder_num_attention_heads: int = 16
    decoder_ffn_hidden_size: int = 0

    micro_batch_size: int = 0
    global_batch_size: int = 0
    train_iters: int = 0
    lr: float = 0.0
    min_lr: float = 0.0
    lr_decay_style: Literal["constant", "linear", "cosine", "WSD"] = "linear"
    lr_wsd_decay_style: Literal["exponential", "linear"] = "exponential"
    lr_wsd_decay_fraction: float = 0.0
    lr_warmup_iters: int = 0
    optimizer: Literal["adam", "muon"] = "adam"
    muon_momentum: float = 0.9
    muon_nesterov: bool = False
    muon_scale_mode: Literal["spectral", "unit_rms_norm", "shape_scaling"] = "spectral"
    muon_extra_scale_factor: float = 1.0
    muon_num_ns_steps: int = 5
    muon_coefficient_type: Literal["quintic", "simple"] = "quintic"
    muon_no_split_qkv: bool = False
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_eps: float = 1e-8
    weight_decay: float = 0.01
    clip_grad: float = 1.0
    seed: int = 1234

    bf16: bool = False
    fp64: bool = False
    device: Literal["cpu", "cuda"] = "cpu"
    threads: int = 0

    # These mean something to vitpar only.
    mock_data: bool = False
    eval_iters: int = 0
    log_interval: int = 0
    metrics_file: str = ""
    nproc: int = 1

    @property
    def head_dim(self) -> int:
        return self.kv_channels or self.hidden_size // self.num_attention_heads

    @property
    def query_width(self) -> int:
        return self.head_dim * self.num_attention_heads

    @property
    def rotary_channels(self) -> int:
        return int(self.head_dim * self.rotary_percent)

    def is_rotated(self, layer: int) -> bool:
        is_exempt = self.no_rope_freq > 0 and (layer + 1) % self.no_rope_freq == 0
        return self.position_embedding_type in ("rope", "yarn") and not is_exempt

    def window_of(self, layer: int) -> int:
        """The keys that a query of the layer sees, itself included; 0 for all."""
        period = self.window_attn_skip_freq
        is_exempt = period > 0 and (layer + 1) % period == 0
        return 0 if is_exempt else int(self.window_size.split(",")[0]) + 1

    @property
    def key_width(self) -> int:
        return self.head_dim * (self.num_query_groups or self.num_attention_heads)

    @property
    def mlp_width(self) -> int:
        default = 64 * (8 * self.hidden_size // 3 // 64) if self.swiglu else 4 * self.hidden_size
        return self.ffn_hidden_size or default

    @property
    def expert_width(self) -> int:
        return self.moe_ffn_hidden_size or self.mlp_width

    def has_experts(self, layer: int) -> bool:
        return self.num_experts > 1 and layer % self.moe_layer_freq == 0

    def linear_shapes(self, layer: int, rows: int) -> list[tuple[int, int, int]]:
        """The rows, inputs and outputs of a block's linear layers. Experts have equal loads."""
        hidden = self.hidden_size

        def mlp(own_rows: int, width: int) -> list[tuple[int, int, int]]:
            return [(own_rows, hidden, width * (1 + self.swiglu)), (own_rows, width, hidden)]

        shapes = [(rows, hidden, hidden + 2 * self.key_width), (rows, hidden, hidden)]
        if not self.has_experts(layer):
            return shapes + mlp(rows, self.mlp_width)
        count, shared = self.num_experts, self.moe_shared_expert_intermediate_size
        shapes += [(rows, hidden, count), *(mlp(rows, shared) if shared else [])]
        for expert in range(count):
            shapes += mlp((rows * self.moe_router_topk + expert) // count, self.expert_width)
        return shapes

    @property
    def image_shape(self) -> list[int]:
        return [size for size in (self.img_d, self.img_h, self.img_w) if size]

    @property
    def patch(self) -> tuple[int, ...]:
        return self.patch_dim * (len(self.image_shape) // len(self.patch_dim))

    @property
    def grid(self) -> list[int]:
        """The patches along each axis."""
        return [math.ceil(a / b) for a, b in zip(self.image_shape, self.patch, strict=True)]

    @property
    def patches(self) -> int:
        return math.prod(self.grid)

    @property
    def encoded_patches(self) -> int:
        return int(self.patches * (1 - self.mask_ratio)) if self.task == "mae" else self.patches

    @property
    def patch_elements(self) -> int:
        return self.num_channels * math.prod(self.patch)

    @property
    def outputs(self) -> int:
        """What the head predicts for a sample, or for a pixel."""
        return self.num_targets if self.task in ("regress", "dense") else self.num_classes

    @property
    def patch_outputs(self) -> int:
        return self.outputs * math.prod(self.patch)

    @property
    def pooled_width(self) -> int:
        return self.hidden_size * (2 if self.pooling == "cls-mean" else 1)

    @property
    def class_tokens(self) -> int:
        return int(self.pooling != "mean")

    @property
    def tokens(self) -> int:
        """The tokens of one sample, a class token included."""
        return self.seq_length if self.kind == "gpt" else self.patches + self.class_tokens

    @property
    def decoder(self) -> "Options":
        """The transformer of a masked autoencoder's decoder."""
        return replace(
            self,
            num_layers=self.decoder_num_layers,
            hidden_size=self.decoder_hidden_size,
            ffn_hidden_size=self.decoder_ffn_hidden_size,
            num_attention_heads=self.decoder_num_attention_heads,
            num_query_groups=0,
            kv_channels=0,
            drop_path_rate=0.0,
            num_experts=1,
        )

    @property
    def transformers(self) -> list[tuple["Options", int]]:
        """The model's stacks of blocks, each with the tokens of a sample that it takes."""
        if self.task != "mae":
            return [(self, self.tokens)]
        return [(self, self.encoded_patches + self.class_tokens), (self.decoder, self.tokens)]

    @property
    def batch_size(self) -> int:
        return self.global_batch_size or self.micro_batch_size


def parse_options(kind: Kind, flags: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(prog=f"PyTorch {kind}", allow_abbrev=False)
    types = get_type_hints(Options)
    for field in fields(Options)[1:]:
        flag, value_type = "--" + field.name.replace("_", "-"), types[field.name]
        if value_type is bool:
            parser.add_argument(flag, action="store_true")
        elif get_origin(value_type) is Literal:
            parser.add_argument(flag, choices=get_args(value_type), default=field.default)
        elif get_origin(value_type) is tuple:
            item_type = get_args(value_type)[0]
            parser.add_argument(flag, type=item_type, nargs="+", default=field.default)
        else:
            parser.add_argument(flag, type=value_type, default=field.default)
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in vars(parser.parse_args(flags)).items()
    }
    return Options(kind, **values)
