"""What a user would write in Python for each job of interfaces.py."""

import itertools
import json
import os
import struct
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import netCDF4
import nibabel
import numpy as np
import torch
import torch.distributed.checkpoint
import transformers
from numpy.typing import NDArray
from PIL import Image
from tokenizers import Tokenizer
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.flop_counter import FlopCounterMode

from model import Gpt
from options import Options
from trainer import Trainer, make_model
from vit import draw
from worker import mock_batch

DCP = "`torch.distributed.checkpoint`"
# What the functions below would otherwise import when they are first called.
LATE_IMPORTS = """torch._dynamo transformers.models.auto.modeling_auto
    transformers.models.auto.tokenization_auto transformers.models.llama.modeling_llama
    transformers.models.gpt2.tokenization_gpt2 transformers.models.vit.modeling_vit
    transformers.models.vit.image_processing_pil_vit""".split()
BATCH = 8
INDEX_HEADER = struct.Struct("<9sQBQQ")

dcp: Any = torch.distributed.checkpoint
language_models: Any = transformers.AutoModelForCausalLM


def keep_quiet() -> None:
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.simplefilter("ignore")


def seconds_of(work: Callable[[], object]) -> float:
    keep_quiet()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def train(options: Options, steps: int, load: Path | None = None, save: Path | None = None) -> None:
    trainer = Trainer(options)

    def state() -> dict[str, Any]:
        weights, moments = get_state_dict(trainer.model, trainer.optimizers)
        return {"model_state_dict": weights, "optim_state_dict": moments}

    if load:
        dcp.load(stored := state(), checkpoint_id=load)
        set_state_dict(trainer.model, trainer.optimizers, **stored)
    for _ in range(steps):
        trainer.backward(*mock_batch(options))
        trainer.update()[0].item()
    if save:
        dcp.save(state(), checkpoint_id=save)


def read_checkpoint(folder: Path) -> None:
    """Reads every tensor, though it has no checksum to compare."""
    entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    tensors = {
        name: torch.empty(entry.size, dtype=entry.properties.dtype)
        for name, entry in entries.items()
        if isinstance(entry, dcp.TensorStorageMetadata)
    }
    dcp.load(tensors, checkpoint_id=folder)


def write_index(path: Path, lengths: NDArray[np.int32]) -> None:
    """Megatron-LM's index, for tokens of 16 bits."""
    with path.open("wb") as index:
        index.write(INDEX_HEADER.pack(b"MMIDIDX", 1, 8, len(lengths), len(lengths) + 1))
        lengths.tofile(index)
        (2 * (np.cumsum(lengths, dtype=np.int64) - lengths)).tofile(index)
        np.arange(len(lengths) + 1).tofile(index)


def check_tokens(prefix: Path) -> tuple[int, int]:
    """Checks that the documents follow each other, and returns the range of the ids."""
    index = np.memmap(prefix.with_suffix(".idx"), mode="r")
    count = INDEX_HEADER.unpack_from(index.data)[3]
    lengths = np.frombuffer(index, np.int32, count, INDEX_HEADER.size)
    starts = np.frombuffer(index, np.int64, count, INDEX_HEADER.size + lengths.nbytes)
    assert np.array_equal(np.diff(starts), 2 * lengths[:-1])
    tokens = np.memmap(prefix.with_suffix(".bin"), np.uint16, mode="r")
    return int(tokens.min()), int(tokens.max())


def tokenize(model: Path, documents: Path, output: Path) -> None:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    with documents.open() as lines, output.open("wb") as tokens:
        while batch := [json.loads(line)["text"] for line in itertools.islice(lines, 1000)]:
            for encoding in tokenizer.encode_batch_fast(batch):
                tokens.write(np.array([*encoding.ids, 0], np.uint16).tobytes())


def import_model(folder: Path, output: Path) -> None:
    dcp.save(language_models.from_pretrained(folder).state_dict(), checkpoint_id=output)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(output)


def export_model(folder: Path, checkpoint: Path, output: Path) -> None:
    """Waits for the disk, as vitpar and torch.distributed.checkpoint do."""
    with torch.device("meta"):
        model = language_models.from_config(transformers.AutoConfig.from_pretrained(folder))
    model.to_empty(device="cpu").tie_weights()
    dcp.load(model.state_dict(), checkpoint_id=checkpoint)
    model.save_pretrained(output)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(output)
    os.sync()


def generate(folder: Path, prompts: list[str], tokens: int) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = language_models.from_pretrained(folder, dtype=torch.float32)
    for start in range(0, len(prompts), 16):
        inputs = tokenizer(prompts[start : start + 16], padding=True, return_tensors="pt")
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        tokenizer.batch_decode(model.generate(**inputs, do_sample=False, **lengths))


@torch.inference_mode()
def score_text(folder: Path, text: Path, length: int) -> float:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    model = language_models.from_pretrained(folder, dtype=torch.float32)
    windows = tokenizer(text.read_text(), return_tensors="pt").input_ids.split(length, dim=1)
    return sum(model(ids, labels=ids, use_cache=False).loss.item() for ids in windows)


@torch.inference_mode()
def score_images(folder: Path, images: Path) -> float:
    processor: Any = transformers.ViTImageProcessorPil.from_pretrained(folder)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    paths, total = sorted(images.glob("*/*.jpg")), 0.0
    for start in range(0, len(paths), BATCH):
        batch = paths[start : start + BATCH]
        inputs = processor([Image.open(path) for path in batch], return_tensors="pt")
        labels = torch.tensor(["ab".index(path.parent.name) for path in batch])
        total += model(**inputs, labels=labels).loss.item()
    return total


@torch.inference_mode()
def forecast(options: Options, path: Path, output: Path, leads: int) -> None:
    """The weights are random, so the peer is spared loading them."""
    model: Any = make_model(options).eval()
    with netCDF4.Dataset(path) as source, netCDF4.Dataset(output, "w") as sink:
        names = [name for name in source.variables if name not in source.dimensions]
        sink.createDimension("lead", leads)
        for axis, dimension in source.dimensions.items():
            sink.createDimension(axis, len(dimension))
        for name in names:
            sink.createVariable(name, "f4", ("time", "lead", "lat", "lon"))
        for start in range(0, len(source.dimensions["time"]), BATCH):
            times = slice(start, start + BATCH)
            fields = [source[name][times].filled(np.nan) for name in names]
            state = torch.from_numpy(np.stack(fields, axis=-1))
            for lead in range(leads):
                change = model.predict((state - 0.1) / 1.1, draw(options, len(state)))
                state = state + 1.1 * change + 0.1
                for channel, name in enumerate(names):
                    sink[name][times, lead] = state[..., channel].numpy()


@torch.inference_mode()
def segment(options: Options, path: Path, output: Path) -> None:
    """Blends the logits of cubes that overlap by a quarter. The weights are random here too."""
    model: Any = make_model(options).eval()
    scan: Any = nibabel.load(path)
    volume = (torch.from_numpy(scan.get_fdata(dtype="f4").T).unsqueeze(-1) - 450) / 260
    side = options.img_h
    ramp = torch.minimum(torch.arange(side), torch.arange(side).flip(0)) + 1.0
    weights = (ramp[:, None, None] * ramp[:, None] * ramp).unsqueeze(-1)
    axes = [range(0, size - side + 1, side * 3 // 4) for size in volume.shape[:3]]
    boxes = [tuple(slice(at, at + side) for at in corner) for corner in itertools.product(*axes)]
    logits = torch.zeros(*volume.shape[:3], options.num_classes)
    for start in range(0, len(boxes), BATCH):
        batch = boxes[start : start + BATCH]
        cubes = torch.stack([volume[box] for box in batch])
        for box, own in zip(batch, model.predict(cubes, draw(options, len(batch))), strict=True):
            logits[box] += own * weights
    mask = logits.argmax(-1).to(torch.uint8).numpy().T
    nibabel.Nifti1Image(mask, scan.affine).to_filename(output)


def trace_steps(options: Options, layouts: int) -> None:
    """Counts a step's FLOPs without memory. PyTorch's estimators do so once for each layout."""
    for _ in range(layouts):
        with FakeTensorMode():
            model = Gpt(options)
            with FlopCounterMode(display=False):
                model(*mock_batch(options)).backward()
