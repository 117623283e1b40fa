"""Small models that transformers makes, spelled and stored in each way that it reads."""

import dataclasses
import json
import math
import random
import shutil
import sys
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file, save_file

SPARSE = ["mixtral", "qwen3_moe"]
LIKE_LLAMA = ["llama", "mistral", "ministral", "qwen2", "qwen3", "smollm3", *SPARSE]
FAMILIES = ["gpt2", "opt", "gpt_neox", *LIKE_LLAMA, "vit"]
ACTIVATIONS = """gelu gelu_python gelu_new gelu_pytorch_tanh gelu_python_tanh gelu_accurate
    gelu_fast relu relu2""".split()
DROPOUTS = {
    "gpt2": ["resid_pdrop", "embd_pdrop", "attn_pdrop"],
    "opt": ["dropout", "attention_dropout"],
    "gpt_neox": ["hidden_dropout", "attention_dropout"],
    **{family: ["attention_dropout"] for family in LIKE_LLAMA},
    "vit": ["hidden_dropout_prob", "attention_probs_dropout_prob"],
}
# transformers keeps these, and none changes a logit.
HARMLESS = {
    "unheard_of": {"a": [1, "NaN", None]},
    "best_score": math.inf,
    "worst_scores": [-math.inf, math.inf],
    "n_ctx": 5,
    "pretraining_tp": 2,
    "reorder_and_upcast_attn": True,
    "use_cache": False,
}

# transformers' default for experts takes only widths that are multiples of 16 bytes.
ANY_WIDTH = {"experts_implementation": "eager"}


def auto_class(family):
    if family == "vit":
        return transformers.AutoModelForImageClassification
    return transformers.AutoModelForCausalLM


def draw_scaling(rng):
    """The lengths are short, so that a few channels lie on each part of a ramp."""
    kind = rng.choice(["default", "default", "linear", "llama3", "yarn", "yarn"])
    rope = {"rope_type": kind}
    if kind != "default":
        rope["factor"] = rng.choice([1.5, 4, 32.0])
    if kind in ("llama3", "yarn") and rng.random() < 0.8:
        rope["original_max_position_embeddings"] = rng.choice([8, 64, 500])
    if kind == "llama3":
        rope |= {"low_freq_factor": rng.choice([1.0, 0.25]), "high_freq_factor": rng.choice([4, 2])}
    if kind == "yarn":
        options = {"beta_fast": [0, 3, None], "beta_slow": [0.3, None], "truncate": [False, True]}
        options |= {"attention_factor": [0.8, None], "mscale": [0.7], "mscale_all_dim": [2.0, 0]}
        rope |= {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.6}
    return rope


def draw_experts(rng, family, layers):
    count = rng.choice([2, 3, 8])
    keys = {"num_local_experts": count, "num_experts_per_tok": rng.randint(1, count)}
    keys |= {"router_aux_loss_coef": rng.choice([0.001, 0.02, 0.0])}
    if family == "qwen3_moe":
        keys |= {"moe_intermediate_size": rng.randint(3, 12), "norm_topk_prob": rng.random() < 0.5}
        keys |= {"decoder_sparse_step": (step := rng.randint(1, min(layers, 2)))}
        keys |= {"mlp_only_layers": [i for i in range(step, layers) if rng.random() < 0.4]}
    return keys


def draw_like_llama(rng, family, layers, heads, head):
    """The keys that tell Llama's relatives apart. A family ignores those that it does not know."""

    def some(choices):
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.7}

    keys = {"num_key_value_heads": rng.choice([1, heads]), "pad_token_id": None}
    keys |= some({"attention_bias": [False, True], "mlp_bias": [False, True]})
    # transformers' Ministral needs this key, and so does its Mixtral with YaRN.
    if family in ("ministral", "mixtral") or rng.random() < 0.5:
        keys["head_dim"] = rng.choice([head, 6, 16])
    if family != "llama" and rng.random() < 0.3:
        keys["hidden_size"] = heads * head + heads // 2
    if family == "llama":
        return keys
    windows = [1, 3, 3, 7, 7, 4096]
    keys["sliding_window"] = rng.choice(windows if family == "ministral" else [*windows, None])
    if "stral" not in family:
        keys |= some({"use_sliding_window": [False, True, True, True]})
        keys |= some({"max_window_layers": range(layers)})
    if family in SPARSE:
        return keys | draw_experts(rng, family, layers)
    if family == "smollm3":
        marks = [rng.randrange(2) for _ in range(layers + 1)]
        keys |= some({"no_rope_layer_interval": [1, 2, 3], "no_rope_layers": [None, marks]})
    has_window = keys["sliding_window"] and ("qwen" not in family or keys.get("use_sliding_window"))
    if family != "mistral" and has_window and rng.random() < 0.6:
        keys["layer_types"] = rng.choices(["full_attention", "sliding_attention"], k=layers)
    return keys


def draw_config(rng: random.Random, family: str, vocabulary: int):
    def flip(chance=0.5):
        return rng.random() < chance

    heads, head, inner = rng.choice([1, 2, 4]), rng.choice([8, 10, 12]), rng.randint(5, 24)
    activation, epsilon = rng.choice(ACTIVATIONS), rng.choice([1e-12, 1e-6, 1e-5, 0.02])
    keys = {"num_hidden_layers": rng.randint(1, 2), "num_attention_heads": heads}
    keys |= {"hidden_size": heads * head}
    keys |= {name: rng.choice([0.0, 0.1, 0.25]) for name in DROPOUTS[family]}
    if family != "vit":
        keys |= {"vocab_size": vocabulary, "max_position_embeddings": rng.randint(12, 20)}
        keys |= {"tie_word_embeddings": flip(), "bos_token_id": 0, "eos_token_id": 1}
    rope = {"rope_type": "default", "rope_theta": rng.choice([10000.0, 40.0, 5e5])}
    if family == "gpt2":
        keys |= {"n_inner": rng.choice([None, inner]), "layer_norm_epsilon": epsilon}
        keys |= {"activation_function": rng.choice([activation, "gelu_new"])}
    elif family == "opt":
        keys |= {"ffn_dim": inner, "activation_function": rng.choice([activation, "relu"])}
        keys |= {"enable_bias": flip(0.7), "layer_norm_elementwise_affine": flip(0.7)}
    elif family == "gpt_neox":
        rope["partial_rotary_factor"] = rng.choice([0.25, 0.25, 0.5, 1.0])
        if head * rope["partial_rotary_factor"] % 2 == 0:  # transformers' YaRN needs whole pairs
            rope |= draw_scaling(rng)
        keys |= {"intermediate_size": inner, "hidden_act": activation, "layer_norm_eps": epsilon}
        keys |= {"use_parallel_residual": flip(), "attention_bias": flip(), "rope_parameters": rope}
    elif family in LIKE_LLAMA:
        layers = rng.randint(1, 4)
        keys |= {"intermediate_size": inner, "hidden_act": rng.choice(["silu", "swish"])}
        keys |= {"num_hidden_layers": layers, "rms_norm_eps": epsilon}
        keys |= draw_like_llama(rng, family, layers, heads, head)
        keys |= {"rope_parameters": rope | draw_scaling(rng)}
    else:
        patch = rng.choice([4, 6])
        sides = [patch * rng.randint(2, 4), patch * rng.randint(2, 4)]
        keys |= {"intermediate_size": inner, "hidden_act": activation, "layer_norm_eps": epsilon}
        keys |= {"image_size": rng.choice([sides, sides[0], sides[0]]), "qkv_bias": flip(0.7)}
        keys |= {"patch_size": rng.choice([patch, [patch, patch]])}
        keys |= {"num_channels": rng.choice([1, 3, 3])}
        keys |= {"id2label": dict(enumerate(["cat", "dög", "7", "a b"][: rng.randint(2, 4)]))}
    return transformers.AutoConfig.for_model(family, **keys)


def respell_rope(rng, keys):
    """Several spellings may stand side by side and disagree. transformers says which counts."""
    rope = keys.pop("rope_parameters")
    if rope["rope_type"] != "default":
        if rng.random() < 0.5:
            rope["type"] = rope.pop("rope_type")
        if rng.random() < 0.5:
            keys["rotary_emb_base"] = keys["rope_theta"] = rope.pop("rope_theta")
        if rng.random() < 0.3:
            rope.pop("original_max_position_embeddings", None)
        if rng.random() < 0.2:
            keys["original_max_position_embeddings"] = 10
        keys[rng.choice(["rope_scaling", "rope_parameters"])] = rope
        return
    old = {"rope_theta": 300, "rotary_emb_base": 70, "rotary_pct": 0.5}
    old |= {"partial_rotary_factor": 0.75}
    keys |= {key: value for key, value in old.items() if rng.random() < 0.5}
    scalings = [None, {}, {"type": "default"}, {"rope_type": "default", "rope_theta": 900.0}]
    if "partial_rotary_factor" not in keys:
        scalings.append({"type": "linear", "factor": 1.0})
    if rng.random() < 0.5:
        keys["rope_scaling"] = rng.choice(scalings)
    if rng.random() < 0.6:
        keys["rope_parameters"] = {key: value for key, value in rope.items() if rng.random() < 0.7}


def respell_config(rng, config, keys):
    for field in dataclasses.fields(config):
        if field.name in keys and keys[field.name] == field.default and rng.random() < 0.5:
            del keys[field.name]
    for derived in ("layer_types", "no_rope_layers"):
        if rng.random() < 0.4:
            keys.pop(derived, None)
    if keys["model_type"] == "ministral" and "layer_types" in keys and rng.random() < 0.5:
        keys["model_type"] = "mistral"
    groups = keys.get("num_key_value_heads")
    if (
        "stral" not in config.model_type
        and config.model_type not in SPARSE
        and groups == config.num_attention_heads
    ):
        keys["num_key_value_heads"] = rng.choice([groups, None])
    for alias, name in config.attribute_map.items():
        if name in keys and rng.random() < 0.3:
            keys[alias] = keys.pop(name)
            # The alias wins, but for Qwen3-MoE's, which is the field's own name.
            keys |= {name: 3} if rng.random() < 0.5 and config.model_type != "qwen3_moe" else {}
    if "rope_parameters" in keys and rng.random() < 0.7:
        respell_rope(rng, keys)
    if rng.random() < 0.5:
        keys["torch_dtype"] = keys.pop("dtype")
    if "id2label" in keys and rng.random() < 0.2:
        keys["num_labels"] = len(keys.pop("id2label"))
        keys.pop("label2id", None)
    keys |= {key: value for key, value in HARMLESS.items() if rng.random() < 0.3}


def respell_tensors(rng, model, tensors):
    prefix = model.base_model_prefix + "."
    if getattr(model.config, "tie_word_embeddings", False):
        weight = model.get_input_embeddings().weight
        embedding = next(name for name, other in model.named_parameters() if other is weight)
        for name in ("lm_head.weight", "embed_out.weight"):
            tensors.pop(name, None)
        head = rng.choice(["absent", "absent", "same", "other", "alone"])
        if head != "absent":
            tensors["lm_head.weight"] = weight.detach().flip(0) if head == "other" else weight.data
        if head == "alone":
            del tensors[embedding]
    types = [torch.float32, torch.float16, torch.bfloat16]
    types = rng.choice([types[:1], types[:1], types[1:2], types[2:], [*types, torch.float64]])
    tensors = {name: tensor.to(rng.choice(types)) for name, tensor in tensors.items()}
    last = max(name for name in tensors if name.startswith(prefix))
    if rng.random() < 0.1:
        tensors[last] = tensors[last].to(torch.float8_e4m3fn)
    if biases := [name for name in tensors if name.endswith("proj.bias") and rng.random() < 0.05]:
        del tensors[biases[0]]
    if rng.random() < 0.3:
        tensors[prefix + "h.0.attn.bias"] = torch.ones(1, 1, 4, 4, dtype=torch.bool)
        tensors["value_head.weight"] = torch.ones(0, 3)
    form = rng.random()
    if form < 0.25:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    if form < 0.35 and model.config.model_type in ("gpt2", "opt", *LIKE_LLAMA):
        return {prefix + name: tensor for name, tensor in tensors.items()}
    return tensors


def save_pickle(rng, tensors, path):
    def as_view(tensor):
        if tensor.dim() == 2 and rng.random() < 0.3:
            return tensor.t().contiguous().t()
        if tensor.dim() == 1 and rng.random() < 0.3:
            return torch.cat([tensor] * 3)[1:][len(tensor) - 1 : 2 * len(tensor) - 1]
        if tensor.is_floating_point() and rng.random() < 0.1:
            return torch.nn.Parameter(tensor)
        return tensor

    form = rng.choice(["zip", "zip", "zip", "old", "old", "big"])
    if any(tensor.dtype == torch.float8_e4m3fn for tensor in tensors.values()):
        form = "zip"  # torch.load takes that type in no other
    if form == "big":
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        for tensor in tensors.values():
            tensor.untyped_storage().byteswap(tensor.dtype)
    else:
        tensors = {name: as_view(tensor) for name, tensor in tensors.items()}
    if rng.random() < 0.6:
        tensors = OrderedDict(tensors)
        tensors._metadata = OrderedDict({"": {"version": 1}})
    with mock.patch.object(sys, "byteorder", "big" if form == "big" else "little"):
        torch.save(tensors, path, _use_new_zipfile_serialization=form != "old")


def store_tensors(rng, tensors, folder, keys):
    """Files that transformers passes over lie beside those that it reads."""
    names = ["model.safetensors", "model.safetensors.index.json"]
    names += ["pytorch_model.bin", "pytorch_model.bin.index.json"]
    name = rng.choice([*names, *names, "own.safetensors", "own.safetensors.index.json"])
    if name not in names:
        keys["transformers_weights"] = name
    for stale in names[names.index(name) + 1 :] if name in names else names:
        if rng.random() < 0.5:
            (folder / stale).write_text('{"weight_map": {"a": "gone.safetensors"}}')
    files = dict.fromkeys(tensors, name)
    if name.endswith(".json"):
        stem = rng.choice(["part", "part", "parts/part"])
        files = {key: f"{stem}-{rng.randrange(3)}{Path(name).suffixes[0]}" for key in tensors}
        (folder / name).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    for file in sorted(set(files.values())):
        part = {key: tensor for key, tensor in tensors.items() if files[key] == file}
        (folder / file).parent.mkdir(exist_ok=True)
        if file.endswith(".bin"):
            save_pickle(rng, part, folder / file)
        else:
            save_file({key: tensor.clone() for key, tensor in part.items()}, folder / file)


def draw_model(rng: random.Random, folder: Path, config) -> None:
    """Adds the config and the weights to the folder."""
    model = auto_class(config.model_type).from_config(config)
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    for name, weight in model.named_parameters():
        is_gain = weight.dim() == 1 and name.endswith("weight")
        # With larger matrices, transformers' own rounding in these deeper models exceeds 1e-5.
        deviation = 0.1 if weight.dim() >= 2 and config.model_type in LIKE_LLAMA else 0.3
        weight.data.normal_(float(is_gain), deviation, generator=generator)
    as_saved = rng.random() < 0.15
    saved = folder.with_name("saved")
    model.save_pretrained(
        saved,
        max_shard_size=rng.choice(["4KB", "1GB"]) if as_saved else "1GB",
        save_original_format=rng.random() < 0.6,
    )
    (saved / "generation_config.json").unlink(missing_ok=True)
    if as_saved:
        shutil.copytree(saved, folder, dirs_exist_ok=True)
        return
    keys = json.loads((saved / "config.json").read_text())
    respell_config(rng, config, keys)
    tensors = respell_tensors(rng, model, load_file(saved / "model.safetensors"))
    store_tensors(rng, tensors, folder, keys)
    if rng.random() < 0.1:
        (folder / "config.4.0.0.json").write_text(json.dumps(keys))
        files = ["config.9.0.0.json", "config.4.0.0.json"]
        keys = {"model_type": config.model_type, "configuration_files": files}
    (folder / "config.json").write_text(json.dumps(keys))
