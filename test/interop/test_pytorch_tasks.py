"""From the same files and weights, ten fp64 steps of each ViT task match those of bench/vit.py.

PyTorch takes its batches from the arrays that the files were written from, as whole images. Of
vitpar's batches it learns only which samples they hold.
"""

from dataclasses import dataclass, replace

import netCDF4
import numpy as np
import pytest
import torch

from options import parse_options
from test_pytorch import COMMON, COSINE, record_run, replay
from vit import Draws, patchify

SAMPLES = 9
# These and the data are exact in fp32, in which the loaders may standardise.
MEANS, DEVIATIONS = (0.25, -0.5, 1.0, 0.75), (2.0, 0.5, 4.0, 0.25)

# No patch divides these sizes. A key bias's unrotated channels have no gradient, and Adam divides
# the rounding noise there by its epsilon, so ROPE has a larger one.
PLANE = "--img-h 10 --img-w 7 --num-channels 3 --patch-dim 4 2"
VOLUME = "--img-d 5 --img-h 7 --img-w 5 --num-channels 2 --patch-dim 2 4 3"
ROPE = "--position-embedding-type rope --adam-eps 1e-6"
SINCOS = "--position-embedding-type sincos"
MAE = """--task mae --decoder-num-layers 2 --decoder-hidden-size 24
    --decoder-num-attention-heads 2"""


@dataclass(frozen=True)
class Case:
    flags: str
    missing: bool = True  # whether some inputs and targets are NaN
    latitudes: tuple[float, ...] = ()  # with these the file is NetCDF, and the rows are weighted
    is_forecast: bool = False


LATITUDES = tuple(np.linspace(85, -50, 10))
CASES = {
    "multilabel": Case(
        f"""--task multilabel --num-classes 5 {PLANE} {ROPE} --pooling cls-mean --head-type tanh
        --label-smoothing 0.1"""
    ),
    "regress-mse": Case(
        f"""--task regress --num-targets 3 {VOLUME} {SINCOS} --pooling cls-mean
        --layer-scale 0.5 --layer-decay 0.6"""
    ),
    "regress-l1": Case(
        f"""--task regress --loss l1 --num-targets 2 {PLANE} --num-layers 3 --drop-path-rate 0.5
        --layer-decay 0.7""",
        missing=False,
    ),
    "dense-2d": Case(
        f"--task dense --num-targets 2 {PLANE} {SINCOS} --pooling cls", latitudes=LATITUDES
    ),
    "dense-3d": Case(
        f"""--task dense --loss l1 --num-targets 3 {VOLUME} {ROPE} --kv-channels 14 --pooling mean
        --axial-rope-base 30 --layer-scale 0.5 --drop-path-rate 0.4"""
    ),
    "forecast": Case(f"--task dense --num-targets 2 {VOLUME} --num-channels 4", is_forecast=True),
    "segment-ce": Case(
        f"--task segment --loss ce --num-classes 4 {PLANE} --pooling mean --label-smoothing 0.1"
    ),
    "segment-dice-3d": Case(f"--task segment --num-classes 3 {VOLUME} {ROPE} --pooling cls"),
    "segment-dice-weighted": Case(
        f"--task segment --num-classes 2 {PLANE} --pooling mean", latitudes=LATITUDES
    ),
    "mae": Case(f"{MAE} {PLANE} {ROPE} --pooling cls --drop-path-rate 0.4", missing=False),
    "mae-normalised": Case(
        f"{MAE} {PLANE} --img-h 12 --img-w 8 {SINCOS} --pooling cls --norm-pix-loss", missing=False
    ),
    "mae-3d": Case(f"{MAE} {VOLUME} --pooling mean --norm-pix-loss --mask-ratio 0.6"),
}


def philox(counter, key):
    """Philox4x32-10, of Salmon et al. (2011)."""
    (a, b, c, d), (k0, k1), word = counter, key, 2**32
    for _ in range(10):
        ah, al = divmod(0xD2511F53 * a, word)
        ch, cl = divmod(0xCD9E8D57 * c, word)
        a, b, c, d = ch ^ b ^ k0, cl, ah ^ d ^ k1, al
        k0, k1 = (k0 + 0x9E3779B9) % word, (k1 + 0xBB67AE85) % word
    return a, b, c, d


def uniform(seed, purpose, samples, count):
    """vitpar's draws, [samples, count]."""
    key = seed, 0
    for letter in purpose.encode():
        key = philox((letter, 0, 0, 0), key)[:2]
    blocks = [[philox((index, 0, sample, 0), key) for index in range(count)] for sample in samples]
    return torch.from_numpy(np.array(blocks)[..., :2] @ [2.0**-64, 2.0**-32])


def draws_of(options, step):
    samples = range((step - 1) * options.batch_size, step * options.batch_size)
    branches = [
        uniform(options.seed, f"transformer.layers.{layer}.{branch}_scale", samples, 1)
        for layer in range(options.num_layers)
        for branch in ("attention", "mlp")
    ]
    patches = uniform(options.seed, "mae.mask", samples, options.patches)
    return Draws(patches, torch.cat(branches, dim=1).unflatten(1, (-1, 2)))


def draw_data(options, missing):
    """Images and targets. The samples differ in how many of their values are missing."""
    rng = np.random.default_rng(0)
    pixels = options.image_shape if options.task in ("dense", "segment") else []
    images = rng.integers(-200, 200, (SAMPLES, *options.image_shape, options.num_channels)) / 64
    if options.task == "segment":
        targets = rng.integers(options.num_classes, size=(SAMPLES, *pixels)).astype(float)
    elif options.task == "multilabel":
        targets = rng.integers(2, size=(SAMPLES, options.outputs)).astype(float)
    else:
        targets = rng.integers(-200, 200, (SAMPLES, *pixels, options.outputs)) / 64
    for array in (images, targets) if missing else ():
        for sample, share in zip(array, np.linspace(0, 0.6, SAMPLES), strict=True):
            sample[rng.random(sample.shape) < share] = np.nan
    return images, targets


def write_arrays(folder, images, targets):
    np.save(folder / "train_images.npy", images.astype(np.float32))
    if targets.size:
        np.save(folder / "train_targets.npy", targets.astype(np.float32))
    return ["--data-path", folder]


def write_series(folder, volumes):
    np.save(folder / "volumes.npy", volumes.astype(np.float32))
    return ["--data-path", folder / "volumes.npy", "--data-axes", "tzyxc", "--split", 1]


def write_netcdf(folder, images, targets, latitudes):
    flags = ["--data-path", folder / "fields.nc", "--split", "1", "--latitude-weights"]
    with netCDF4.Dataset(folder / "fields.nc", "w") as file:
        for name, size in zip(("time", "lat", "lon"), images.shape, strict=False):
            file.createDimension(name, size)
        file.createVariable("lat", "f8", "lat").units = "degrees_north"
        file["lat"][:] = latitudes
        for flag, prefix, array in (
            ("--variables", "in", images),
            ("--target-variables", "out", targets),
        ):
            flags.append(flag)
            for index, field in enumerate(np.moveaxis(array.reshape(*images.shape[:3], -1), 3, 0)):
                flags.append(name := f"{prefix}{index}")
                variable = file.createVariable(name, "f4", tuple(file.dimensions), fill_value=-999)
                variable[:] = np.ma.masked_invalid(field)
    return flags


def standardise(array, name):
    """The result, and the flags that ask vitpar for it."""
    means, deviations = MEANS[: array.shape[-1]], DEVIATIONS[: array.shape[-1]]
    return (array - means) / deviations, [f"--{name}-mean", *means, f"--{name}-std", *deviations]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_ten_clipped_steps_match(tmp_path, case):
    flags = f"{COMMON} {COSINE} --clip-grad 0.01 {case.flags}".split()
    options = replace(parse_options("vit", flags), latitudes=case.latitudes)
    images, targets = draw_data(options, case.missing)
    if case.latitudes:
        flags += write_netcdf(tmp_path, images, targets, case.latitudes)
    elif case.is_forecast:  # from two steps, of the change over the next three
        series = images[..., :2]
        flags += [*write_series(tmp_path, series), "--input-steps", 2, "--lead-time", 3]
        images = np.concatenate((series[:-4], series[1:-3]), axis=-1)
        targets = series[4:] - series[1:-3]
    elif options.task == "mae" and case.missing:  # a folder would be read as pictures
        flags += write_series(tmp_path, images)
    else:
        flags += write_arrays(tmp_path, images, targets)
    images, scales = standardise(images, "data")
    if options.task in ("regress", "dense"):
        targets, target_scales = standardise(targets, "target")
        scales += target_scales
    record = record_run(tmp_path, "vit", [*flags, *scales])

    images, targets = torch.from_numpy(images), torch.from_numpy(targets)
    patches = patchify(images.nan_to_num(), options)

    def batch_of(record, step):
        same = (record[f"inputs/{step}"].unsqueeze(1) == patches).flatten(2).all(2)
        assert same.any(1).all(), f"step {step} has an input that is not in the files"
        chosen = same.nonzero()[:, 1]
        return images[chosen], targets[chosen], draws_of(options, step)

    replay(record, options, batch_of)
    assert (record["grad_norm"] > options.clip_grad).all(), "clipping was meant to be active"
