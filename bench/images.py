"""One worker's JPEG images per second, beside torchvision's DataLoader.

Both sides read, decode, augment and normalise batches in one thread, and are timed by the processor
time that they use. The DataLoader runs in this process, so it pays nothing to hand batches over.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import PIL
import torch
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler

from contenders import BenchmarkError, output_of, positive, program_path

FILES = 16
BATCH = 32
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Row:
    width: int
    height: int
    side: int  # of the model's input
    augment: str
    batches: int  # in a round


ROWS = {
    "usual": Row(500, 375, 224, "crop-flip", 8),
    "large": Row(2000, 1500, 224, "crop-flip", 1),
    "small": Row(64, 64, 64, "crop-flip", 48),
    "full": Row(500, 375, 224, "full", 4),
}


def import_torchvision() -> Any:
    """PyPI's build loads its compiled operators only beside a PyTorch with CUDA, and then fails to
    import over two of them. Loading images needs neither, so they are only declared."""
    try:
        import torchvision
    except RuntimeError:
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchvision"]:
            del sys.modules[name]
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
        import torchvision
    import torchvision.transforms.v2

    return torchvision


def photograph(width: int, height: int, draws: np.random.Generator) -> Image.Image:
    """Noise with a photograph's spectrum: amplitudes fall as 1 / frequency, and colour's faster."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf

    def plane(falloff: float, deviation: float) -> Image.Image:
        spectrum = np.fft.rfft2(draws.standard_normal((height, width), np.float32))
        values = np.fft.irfft2(spectrum / frequency**falloff, (height, width))
        levels = 128 + values * deviation / values.std()
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))

    return Image.merge("YCbCr", (plane(1.2, 50), plane(1.5, 12), plane(1.5, 12)))


def write_photographs(folder: Path, row: Row) -> float:
    """Returns a file's mean size in bytes."""
    draws = np.random.default_rng(1)
    paths = [folder / f"train/{index % 4}/{index}.jpg" for index in range(FILES)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        photograph(row.width, row.height, draws).save(path, quality=90)
    return sum(path.stat().st_size for path in paths) / FILES


def peer_transforms(torchvision: Any, row: Row) -> dict[str, Any]:
    v1, v2, side = torchvision.transforms, torchvision.transforms.v2, row.side

    def steps(version: Any, *crop: Any) -> list[Any]:
        distortions = [version.ColorJitter(0.4, 0.4, 0.4, 0.1), version.RandAugment()]
        flip = version.RandomHorizontalFlip()
        return [*crop, flip, *(distortions if row.augment == "full" else [])]

    to_floats = [v1.ToTensor(), v1.Normalize(MEAN, STD)]
    v2_floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    peers = {
        "`RandomResizedCrop`": [*steps(v1, v1.RandomResizedCrop(side)), *to_floats],
        "`v2.RandomResizedCrop` on byte tensors": [
            v2.PILToTensor(),
            *steps(v2, v2.RandomResizedCrop(side)),
            *v2_floats,
        ],
    }
    if row.augment == "crop-flip":
        crop = v1.Resize(side), v1.CenterCrop(side), v1.RandomCrop(side, padding=side // 8)
        peers["vitpar's own crop"] = [*steps(v1, *crop), *to_floats]
    return {name: v1.Compose(transforms) for name, transforms in peers.items()}


def peer_seconds(images: Any, count: int) -> float:
    sampler = RandomSampler(images, num_samples=count + BATCH)
    batches = iter(DataLoader(images, BATCH, sampler=sampler))
    next(batches)  # to warm up
    start = time.process_time()
    for _ in batches:
        pass
    return time.process_time() - start


def print_rows(torchvision: Any, row: Row, folder: Path, rounds: int) -> None:
    program = program_path("vit").parents[1] / "bench/read_images"
    size, count = write_photographs(folder, row), row.batches * BATCH
    peers = {
        name: torchvision.datasets.ImageFolder(folder / "train", transform)
        for name, transform in peer_transforms(torchvision, row).items()
    }
    ours, theirs = [], {name: list[float]() for name in peers}
    for _ in range(rounds):
        sizes = map(str, (row.side, BATCH, count))
        ours.append(float(output_of(program, folder, row.augment, *sizes)))
        for name, images in peers.items():
            theirs[name].append(peer_seconds(images, count))
    title = f"{row.width} x {row.height}, {size / 1e3:.0f} kB, to {row.side}, `{row.augment}`"
    print(f"| {title} | vitpar | {count / median(ours):,.0f} | |")
    for name, seconds in theirs.items():
        speed = median(seconds) / median(ours)
        print(f"| | torchvision, {name} | {count / median(seconds):,.0f} | **{speed:.2f}x** |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all")
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    try:
        torchvision = import_torchvision()
        print("| JPEG files | loader | images/s | vitpar's speed |\n| --- | --- | ---: | ---: |")
        for name in args.rows:
            with tempfile.TemporaryDirectory() as folder:
                print_rows(torchvision, ROWS[name], Path(folder), args.rounds)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; `make bench-images` installs torchvision and runs this")
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"\n- torchvision {torchvision.__version__}, Pillow {PIL.__version__}.")


if __name__ == "__main__":
    main()
