"""From the same weights and batches, ten fp64 steps match the PyTorch models of bench/."""

import pytest
import torch

from model import IGNORED_TARGET, logical_views
from options import parse_options
from programs import built, run
from trainer import Trainer

TOLERANCE = 1e-9

# Large initial weights keep attention far from uniform, so that an error in it shows.
COMMON = """
    --num-layers 2 --hidden-size 32 --num-attention-heads 4 --init-method-std 0.2
    --hidden-dropout 0 --attention-dropout 0 --fp64 --device cpu --threads 1
    --micro-batch-size 2 --global-batch-size 6 --train-iters 10 --eval-iters 0
    --lr 3e-3 --weight-decay 0.1 --clip-grad 0.1
"""
GPT = "--seq-length 13 --vocab-size 37"
PACKED = "--seq-length 13 --vocab-size 7 --eod-id 0 --reset-attention-mask --reset-position-ids"
COSINE = "--lr-decay-style cosine --lr-warmup-iters 3 --min-lr 3e-4"
LLAMA = f"""{GPT} {COSINE} --normalization RMSNorm --swiglu --ffn-hidden-size 40
    --num-query-groups 2 --disable-bias-linear --position-embedding-type rope --rotary-base 100"""

MODELS = {
    "gpt2": ("gpt", f"{GPT} {COSINE} --activation gelu-tanh"),
    "llama": (
        "gpt",
        f"""{GPT} {COSINE} --normalization RMSNorm --norm-epsilon 1e-6 --swiglu
        --ffn-hidden-size 88 --num-query-groups 2 --disable-bias-linear
        --position-embedding-type rope --rotary-base 500000
        --untie-embeddings-and-output-weights --adam-beta2 0.95""",
    ),
    # The short original contexts put frequencies before, on and after each ramp.
    "llama3": ("gpt", f"{LLAMA} --use-rope-scaling --rope-original-max-position-embeddings 40"),
    "qwen2": (
        "gpt",
        f"""{LLAMA} --add-qkv-bias --window-size 4,0 --window-attn-skip-freq 2
        --rotary-seq-len-interpolation-factor 2.5 --adam-eps 1e-6""",
    ),
    "qwen3": (
        "gpt",
        f"""{LLAMA} --kv-channels 12 --qk-layernorm --position-embedding-type yarn
        --rotary-scaling-factor 4 --yarn-original-max-position-embeddings 24""",
    ),
    "mistral": ("gpt", f"{LLAMA} --window-size 5,0 --kv-channels 6 --hidden-size 30"),
    "smollm3": (
        "gpt",
        f"{LLAMA} --no-rope-freq 2 --z-loss-coeff 0.05 --vocab-size 11 --eod-mask-loss --eod-id 3",
    ),
    "opt": (
        "gpt",
        f"{GPT} --activation relu --lr-decay-style linear --lr-warmup-iters 2 --min-lr 1e-3",
    ),
    # The key bias's unrotated channels have no gradient. Adam divides the rounding noise there
    # by its epsilon, so a larger one keeps that noise clear of the tolerance.
    "neox": (
        "gpt",
        f"""{GPT} {COSINE} --position-embedding-type rope --rotary-percent 0.5
        --parallel-residual --untie-embeddings-and-output-weights --adam-eps 1e-6""",
    ),
    "sinusoidal-masked": (
        "gpt",
        """--seq-length 13 --vocab-size 11 --position-embedding-type sinusoidal
        --eod-mask-loss --eod-id 3 --disable-bias-linear --disable-bias-norm
        --lr-decay-style constant --adam-beta1 0.8""",
    ),
    "packed": ("gpt", f"{PACKED} {COSINE} --eod-mask-loss"),
    "packed-llama": (
        "gpt",
        f"""{PACKED} {COSINE} --normalization RMSNorm --swiglu --num-query-groups 2
        --disable-bias-linear --position-embedding-type rope""",
    ),
    "muon": ("gpt", f"{GPT} {COSINE} --optimizer muon"),
    "muon-llama": (
        "gpt",
        f"""{LLAMA} --optimizer muon --muon-nesterov --muon-momentum 0.95 --ffn-hidden-size 88
        --muon-coefficient-type simple --muon-scale-mode shape_scaling
        --muon-extra-scale-factor 3""",
    ),
    "muon-speedrun": (
        "gpt",
        f"""{GPT} --optimizer muon --muon-no-split-qkv --muon-num-ns-steps 7 --num-query-groups 1
        --muon-scale-mode unit_rms_norm --position-embedding-type rope --qk-layernorm
        --normalization RMSNorm --activation squared-relu --output-init-std 0
        --untie-embeddings-and-output-weights --lr-decay-style WSD --lr-wsd-decay-style linear
        --lr-wsd-decay-fraction 0.5""",
    ),
    "muon-vit": (
        "vit",
        f"""{COSINE} --img-h 12 --img-w 8 --num-channels 3 --patch-dim 4 --num-classes 7
        --optimizer muon --muon-extra-scale-factor 0.2 --layer-decay 0.7""",
    ),
    "experts": ("gpt", f"{GPT} {COSINE} --num-experts 4 --moe-ffn-hidden-size 20"),
    "experts-mixtral": (
        "gpt",
        f"{LLAMA} --num-experts 8 --moe-aux-loss-coeff 0.3 --moe-z-loss-coeff 0.05",
    ),
    # Some of these experts get no token in a step.
    "experts-top-1": (
        "gpt",
        f"""{LLAMA} --num-experts 48 --moe-router-topk 1 --moe-router-pre-softmax --num-layers 3
        --moe-layer-freq 2 --moe-ffn-hidden-size 6 --eod-mask-loss --eod-id 3 --vocab-size 11""",
    ),
    "experts-deepseek": (
        "gpt",
        f"""{LLAMA} --num-experts 6 --moe-router-topk 3 --moe-router-score-function sigmoid
        --moe-router-enable-expert-bias --moe-router-bias-update-rate 0.03 --moe-z-loss-coeff 0.01
        --moe-router-topk-scaling-factor 2.5 --moe-shared-expert-intermediate-size 24""",
    ),
    "experts-muon": (
        "gpt",
        f"""{GPT} {COSINE} --optimizer muon --num-experts 4 --moe-ffn-hidden-size 20
        --moe-router-topk 1 --moe-router-score-function sigmoid --parallel-residual
        --moe-shared-expert-intermediate-size 8""",
    ),
    "experts-vit": (
        "vit",
        f"""{COSINE} --img-h 12 --img-w 8 --num-channels 3 --patch-dim 4 --num-classes 7
        --num-experts 4 --moe-aux-loss-coeff 0.1 --moe-z-loss-coeff 0.01 --layer-scale 0.5""",
    ),
    "vit-2d": (
        "vit",
        f"""{COSINE} --img-h 12 --img-w 8 --num-channels 3 --patch-dim 4 --num-classes 7
        --pooling cls --head-type linear""",
    ),
    "vit-3d": (
        "vit",
        """--img-d 4 --img-h 6 --img-w 2 --num-channels 2 --patch-dim 2 --num-classes 5
        --pooling mean --head-type tanh --position-embedding-type sinusoidal
        --lr-decay-style linear""",
    ),
}


def record_run(folder, kind, flags):
    run(built("test/record_run"), kind, folder / "run.pt", *flags)
    return torch.load(folder / "run.pt", weights_only=False)


def section(record, name):
    prefix = name + "/"
    return {key.removeprefix(prefix): record[key] for key in record if key.startswith(prefix)}


def shapes(tensors):
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def assert_tensors_match(what, actual, expected, scales):
    """Compares by ‖a - b‖ / ‖b‖, or by ‖a - b‖ / scales[name] where that is given."""
    assert shapes(actual) == shapes(expected)
    errors = {
        name: ((actual[name] - tensor).norm() / scales.get(name, tensor.norm())).item()
        for name, tensor in expected.items()
        if not torch.equal(actual[name], tensor)  # such as the zeros behind a zero projection
    }
    wrong = [f"{name}: {error:.1e}" for name, error in errors.items() if not error <= TOLERANCE]
    assert not wrong, f"{what} differ:\n" + "\n".join(wrong)


def recorded_batch(record, step):
    inputs = record[f"inputs/{step}"]
    return inputs.double() if inputs.is_floating_point() else inputs, record[f"targets/{step}"]


def router_metrics(trainer):
    loads = torch.stack([router.loads / router.loads.double().mean() for router in trainer.routers])
    balance, z = trainer.router_losses.tolist()
    metrics = {"expert_load_min": loads.min().item(), "expert_load_max": loads.max().item()}
    return metrics | {"seq_load_balancing_loss": balance} | ({"z_loss": z} if z else {})


def replay(record, options, batch_of=recorded_batch):
    """Trains in PyTorch from the record's weights, and compares as it goes."""
    trainer = Trainer(options)
    weights, initial = logical_views(trainer.model), section(record, "initial")
    assert shapes(initial) == shapes(weights)
    for name, weight in weights.items():
        weight.copy_(initial[name])

    # A key bias adds the same to all of a query's scores, unless it is rotated. So its true
    # gradient is zero, and both that and its weight are rounding noise.
    rotated = options.is_rotated(0)
    noise = [name for name in weights if name.endswith(".key.bias") and not rotated]

    for step in range(1, options.train_iters + 1):
        batch = batch_of(record, step)
        assert len(batch[0]) == options.global_batch_size
        loss = trainer.backward(*batch)
        if step == 1:
            gradients = logical_views(trainer.model, gradients=True)
            scales = dict.fromkeys(noise, torch.nn.utils.get_total_norm(gradients.values()))
            assert_tensors_match("gradients", section(record, "gradient"), gradients, scales)
        expected = router_metrics(trainer) if trainer.routers else {}
        norm, rate = trainer.update()
        expected |= {"loss": loss.item(), "grad_norm": norm.item(), "lr": rate}
        actual = {name: record[name][step - 1].item() for name in expected}
        assert actual == pytest.approx(expected, rel=TOLERANCE, abs=0), f"step {step}"

    scales = dict.fromkeys(noise, 1.0)
    assert_tensors_match("final weights", section(record, "final"), weights, scales)


@pytest.mark.parametrize(("kind", "model_flags"), MODELS.values(), ids=MODELS)
def test_ten_clipped_steps_match(tmp_path, kind, model_flags):
    flags = f"{COMMON} --mock-data {model_flags}".split()
    options = parse_options(kind, flags)
    record = record_run(tmp_path, kind, flags)
    replay(record, options)

    assert (record["grad_norm"] > options.clip_grad).all(), "clipping was meant to be active"
    if options.num_experts > 40:
        assert (record["expert_load_min"] == 0).all(), "some experts were meant to be idle"
    if options.eod_mask_loss:
        inputs = torch.cat(list(section(record, "inputs").values()))
        masked = torch.cat(list(section(record, "targets").values())) == IGNORED_TARGET
        assert torch.equal(masked, inputs == options.eod_id)
        counts = masked.view(-1, options.micro_batch_size * options.seq_length).sum(dim=1)
        assert counts.min() < counts.max(), "microbatches were meant to differ in valid targets"


def test_gradients_below_the_limit_are_left_alone(tmp_path):
    flags = f"{COMMON} --mock-data {GPT} {COSINE} --clip-grad 1000 --micro-batch-size 6".split()
    record = record_run(tmp_path, "gpt", flags)
    replay(record, parse_options("gpt", flags))
    assert (record["grad_norm"] < 1000).all()
