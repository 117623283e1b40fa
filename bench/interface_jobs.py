"""The jobs of interfaces.py. Each writes its inputs at a scale, and says how both sides do it."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import nibabel
import numpy as np
import torch
import transformers
from PIL import Image

import interface_peers as peers
from cases import COMMON_FLAGS
from contenders import output_of, program_path
from options import Kind, parse_options

GPT, VIT = program_path("gpt"), program_path("vit")
VITPAR = GPT.with_name("vitpar")
# bench/own_loop.cpp has the same model.
SMALL_GPT = """--num-layers 5 --hidden-size 320 --num-attention-heads 5 --seq-length 192
    --vocab-size 5000 --micro-batch-size 4"""
SMALL_VIT = "--num-layers 6 --hidden-size 256 --num-attention-heads 4"


@dataclass(frozen=True)
class Place:
    folder: Path  # for the job's inputs
    model: Path  # a published chat model
    text: str

    @property
    def output(self) -> Path:
        """A folder that is empty at the start of each turn."""
        return self.folder / "output"


@dataclass(frozen=True)
class Job:
    interface: str
    size: str
    peer_name: str
    command: list[str | Path]
    peer: Callable[[], object]


def flags_of(*texts: str) -> list[str]:
    return " ".join(texts).split()


def write_documents(place: Place, copies: int) -> Path:
    """JSON Lines with documents of 300 to 3,000 characters."""
    draws, lines = np.random.default_rng(0), []
    for _ in range(copies * len(place.text) // 1650):
        start = draws.integers(len(place.text) - 3000)
        lines.append(json.dumps({"text": place.text[start : start + draws.integers(300, 3000)]}))
    (place.folder / "in.jsonl").write_text("\n".join(lines))
    return place.folder / "in.jsonl"


def import_model(folder: Path, output: Path) -> Path:
    output_of(VITPAR, "convert", "--input", folder, "--output", output, "--to", "vitpar")
    return output


def write_llama(place: Place, scale: int) -> Path:
    """A folder with 47M random parameters at scale 1, and ten times as many at scale 10."""
    sizes = {"hidden_size": 640, "intermediate_size": 1536, "num_attention_heads": 10}
    layers = {1: 4, 10: 108}[scale]
    config = transformers.AutoConfig.for_model(
        "llama", num_hidden_layers=layers, num_key_value_heads=2, vocab_size=49152, **sizes
    )
    config.tie_word_embeddings = True
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.save_pretrained(place.folder / "llama")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(place.model / name, place.folder / "llama")
    return place.folder / "llama"


def library(_place: Place, scale: int) -> Job:
    options = parse_options("gpt", flags_of(COMMON_FLAGS, SMALL_GPT))
    command: list[str | Path] = [GPT.parent.with_name("bench") / "own_loop", str(4 * scale)]
    peer = partial(peers.train, options, 4 * scale)
    return Job("a loop of your own", "4 steps of a GPT of 8M", "PyTorch", command, peer)


def trainer(kind: Kind, _place: Place, scale: int) -> Job:
    vit = f"{SMALL_VIT} --img-h 96 --img-w 160 --num-classes 37 --micro-batch-size 16"
    flags = flags_of(COMMON_FLAGS, SMALL_GPT if kind == "gpt" else vit)
    command: list[str | Path] = [program_path(kind), *flags, f"--train-iters={4 * scale}"]
    size = "4 steps of " + ("that GPT" if kind == "gpt" else "a ViT of 5M")
    peer = partial(peers.train, parse_options(kind, flags), 4 * scale)
    return Job(f"`pretrain_{kind}`", size, "PyTorch", command, peer)


def saved_gpt(scale: int) -> list[str]:
    """A model of 20M parameters at scale 1, whose step is short beside its save."""
    sizes = "--hidden-size 640 --num-attention-heads 5 --seq-length 8 --vocab-size 300"
    return flags_of(COMMON_FLAGS, sizes, f"--num-layers {4 * scale} --micro-batch-size 1")


def saving(place: Place, scale: int) -> Job:
    flags = saved_gpt(scale)
    command: list[str | Path] = [GPT, *flags, "--train-iters=1", "--save", place.output]
    peer = partial(peers.train, parse_options("gpt", flags), 1, save=place.output)
    return Job("saving", "a new GPT of 20M, a step, a save", peers.DCP, command, peer)


def write_both_checkpoints(place: Place, scale: int) -> tuple[Path, Path]:
    flags, ours, theirs = saved_gpt(scale), place.folder / "ours", place.folder / "theirs"
    output_of(GPT, *flags, "--train-iters=2", "--exit-interval=1", "--save", ours)
    peers.train(parse_options("gpt", flags), 1, save=theirs)
    return ours, theirs


def loading(place: Place, scale: int) -> Job:
    ours, theirs = write_both_checkpoints(place, scale)
    peer = partial(peers.train, parse_options("gpt", saved_gpt(scale)), 1, load=theirs)
    return Job("loading", "resuming that run for a step", peers.DCP, [GPT, "--load", ours], peer)


def inspect_checkpoint(place: Place, scale: int) -> Job:
    ours, theirs = write_both_checkpoints(place, scale)
    peer = partial(peers.read_checkpoint, theirs)
    return Job("`inspect`", "verifying that checkpoint", peers.DCP, [VITPAR, "inspect", ours], peer)


def preprocess_command(place: Place, copies: int, prefix: Path) -> list[str | Path]:
    flags = flags_of("preprocess --append-eod --tokenizer-type HFTokenizer --tokenizer-model")
    documents = write_documents(place, copies)
    return [VITPAR, *flags, place.model, "--input", documents, "--output-prefix", prefix]


def preprocess(place: Place, scale: int) -> Job:
    command = preprocess_command(place, 4 * scale, place.output / "a")
    peer = partial(peers.tokenize, place.model, place.folder / "in.jsonl", place.output / "a.bin")
    return Job("`preprocess`", "4.5 MB of JSON Lines", "`tokenizers`", command, peer)


def inspect_tokens(place: Place, scale: int) -> Job:
    draws = np.random.default_rng(0)
    lengths = draws.integers(100, 900, 200_000 * scale, dtype=np.int32)
    peers.write_index(place.folder / "a.idx", lengths)
    draws.integers(50_000, size=lengths.sum(), dtype=np.uint16).tofile(place.folder / "a.bin")
    command: list[str | Path] = [VITPAR, "inspect", place.folder / "a"]
    peer = partial(peers.check_tokens, place.folder / "a")
    return Job("`inspect`", "verifying 100M tokens", "NumPy", command, peer)


def convert_in(place: Place, scale: int) -> Job:
    folder = write_llama(place, scale)
    command: list[str | Path] = [VITPAR, "convert", "--to", "vitpar", "--input", folder]
    peer = partial(peers.import_model, folder, place.output)
    name = f"transformers, {peers.DCP}"
    return Job(
        "`convert`", "importing a Llama of 47M", name, [*command, "--output", place.output], peer
    )


def convert_out(place: Place, scale: int) -> Job:
    folder = write_llama(place, scale)
    peers.import_model(folder, place.folder / "theirs")
    ours = import_model(folder, place.folder / "ours")
    command: list[str | Path] = [VITPAR, "convert", "--to", "hf", "--input", ours]
    peer = partial(peers.export_model, folder, place.folder / "theirs", place.output)
    name = f"{peers.DCP}, transformers"
    return Job("`convert`", "exporting it", name, [*command, "--output", place.output], peer)


def generate(place: Place, scale: int) -> Job:
    draws = np.random.default_rng(0)
    starts = draws.integers(len(place.text) - 500, size=2 * scale)
    prompts = [place.text[start : start + draws.integers(50, 500)] for start in starts]
    rows = place.folder / "prompts.jsonl"
    rows.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    ours = import_model(place.model, place.folder / "ours")
    flags = flags_of("--temperature 0 --min-new-tokens 24 --max-new-tokens 24 --prompt-file")
    command: list[str | Path] = [VITPAR, "generate", "--load", ours, *flags, rows]
    peer = partial(peers.generate, place.model, prompts, 24)
    return Job("`generate`", "SmolLM2-135M, 2 prompts", "transformers", command, peer)


def evaluate_gpt(place: Place, scale: int) -> Job:
    folder = write_llama(place, 1)
    text = place.folder / "text.txt"
    text.write_text(place.text[: 7000 * scale])
    ours = import_model(folder, place.folder / "ours")
    flags = flags_of("--skip-train --seq-length 384 --load")
    command: list[str | Path] = [GPT, *flags, ours, "--data-path", text]
    peer = partial(peers.score_text, folder, text, 384)
    return Job("evaluation", "that Llama on 7 kB of text", "transformers", command, peer)


def evaluate_vit(place: Place, scale: int) -> Job:
    sizes = {"hidden_size": 192, "intermediate_size": 768, "num_attention_heads": 3}
    config = transformers.AutoConfig.for_model("vit", id2label={0: "a", 1: "b"}, **sizes)
    folder = place.folder / "vit"
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)  # type: ignore[no-untyped-call]
    processor = {"image_processor_type": "ViTImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    draws = np.random.default_rng(0)
    for index in range(40 * scale):
        path = place.folder / f"images/{'ab'[index % 2]}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(draws.integers(256, size=(120, 160, 3), dtype=np.uint8))
        coarse.resize((640, 480 - index % 9)).save(path, quality=90)
    ours, images = import_model(folder, place.folder / "ours"), place.folder / "images"
    command: list[str | Path] = [VIT, "--skip-train", "--load", ours, "--data-path", images]
    peer = partial(peers.score_images, folder, images)
    return Job("evaluation", "ViT-Ti/16 on 40 JPEG files", "transformers", command, peer)


def train_for_a_step(place: Place, model: str, *data: str | Path) -> list[str | Path]:
    """Returns the start of a command that predicts with that model."""
    flags = flags_of(model, "--lr 1e-3 --train-iters 1 --global-batch-size 1 --eval-iters 0")
    output_of(VIT, *flags, *data, "--save", place.folder / "run")
    return [VITPAR, "predict", "--load", place.folder / "run"]


def forecast(place: Place, scale: int) -> Job:
    path, draws = place.folder / "weather.nc", np.random.default_rng(0)
    with netCDF4.Dataset(path, "w") as file:
        for axis, size in {"time": 8 * scale, "lat": 180, "lon": 360}.items():
            file.createDimension(axis, size)
            file.createVariable(axis, "f8", (axis,))[:] = np.arange(size)
        file["time"].units = "days since 2000-01-01"
        for name in "uvwt":
            variable: Any = file.createVariable(name, "f4", ("time", "lat", "lon"))
            variable[:] = draws.normal(size=variable.shape)
    model = f"{SMALL_VIT} --task dense --patch-dim 12 --img-h 180 --img-w 360 --num-channels 4"
    data = flags_of("--lead-time 1 --split 1 --variables u v w t --data-path")
    command = train_for_a_step(place, model, *data, path)
    output = place.output / "forecast.nc"
    command += ["--input", path, "--output", output, "--rollout-steps=2"]
    options = parse_options("vit", flags_of(model, "--num-targets 4"))
    peer = partial(peers.forecast, options, path, output, 2)
    return Job("`predict`", "2 days ahead from 8 maps", "PyTorch, netCDF4", command, peer)


def segment(place: Place, scale: int) -> Job:
    shape, draws = (48 * scale + 16, 160, 112), np.random.default_rng(0)
    scan, mask = place.folder / "scan.nii.gz", place.folder / "mask.nii.gz"
    for path, values in (
        (scan, draws.integers(900, size=shape)),
        (mask, draws.integers(5, size=shape)),
    ):
        nibabel.Nifti1Image(values.astype("i2").T, np.eye(4)).to_filename(path)
    model = f"{SMALL_VIT} --task segment --patch-dim 8 --num-classes 5 --num-channels 1"
    model += " --img-d 64 --img-h 64 --img-w 64"
    command = train_for_a_step(
        place, model, "--split=1", "--data-path", scan, "--target-path", mask
    )
    output = place.output / "mask.nii.gz"
    command += ["--input", scan, "--output", output]
    peer = partial(peers.segment, parse_options("vit", flags_of(model)), scan, output)
    return Job("`predict`", "a scan's mask, in 6 windows", "PyTorch, nibabel", command, peer)


def planned_gpt(scale: int) -> list[str]:
    """A model of 5B parameters at scale 1."""
    layers, width = {1: (24, 4096), 10: (60, 8192)}[scale]
    sizes = f"--num-layers {layers} --hidden-size {width}"
    more = f"--num-attention-heads {width // 128} --seq-length 4096 --vocab-size 64000"
    return flags_of(COMMON_FLAGS, sizes, more)


def planning(interface: str, flag: str, layouts: int, _place: Place, scale: int) -> Job:
    flags = planned_gpt(scale)
    cluster = f"--bf16 --hardware h100 --world-size {32 * scale} --global-batch-size {128 * scale}"
    command: list[str | Path] = [GPT, *flags, *flags_of(cluster, "--train-iters 1000", flag)]
    peer = partial(
        peers.trace_steps, parse_options("gpt", [*flags, "--micro-batch-size=1"]), layouts
    )
    return Job(interface, "a GPT of 5B on 32 GPUs", "PyTorch's fake tensors", command, peer)


JOBS: dict[str, Callable[[Place, int], Job]] = {
    "library": library,
    "gpt": partial(trainer, "gpt"),
    "vit": partial(trainer, "vit"),
    "save": saving,
    "load": loading,
    "inspect-run": inspect_checkpoint,
    "inspect-tokens": inspect_tokens,
    "preprocess": preprocess,
    "import": convert_in,
    "export": convert_out,
    "evaluate-gpt": evaluate_gpt,
    "evaluate-vit": evaluate_vit,
    "generate": generate,
    "forecast": forecast,
    "segment": segment,
    "dry-run": partial(planning, "`--dry-run`", "--dry-run --zero-stage 3 --micro-batch-size 1", 1),
    "search": partial(planning, "`--search-layouts`", "--search-layouts", 5),  # it lists five
}
