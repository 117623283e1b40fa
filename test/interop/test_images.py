"""Decoding against Pillow, and arrays as NumPy writes them."""

import numpy as np
import pytest
from PIL import Image

from programs import built, read_data, run

RAW = "--patch-dim 1 --data-mean 0 --data-std 1 --train-samples 1".split()


def sample_image():
    return Image.fromarray(np.random.default_rng(3).integers(256, size=(20, 28, 4), dtype=np.uint8))


def only_image(folder, *flags):
    return read_data(folder, "vit", *RAW, "--data-path", folder, *flags)[0][0].numpy()


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "a.jpg", {}),
        ("RGB", "a.JPEG", {"progressive": True}),
        ("L", "a.jpg", {}),
        ("CMYK", "a.jpg", {}),
        *((mode, "a.png", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("P", "a.png", {"transparency": 5}),
    ],
)
def test_pixels_are_pillows(tmp_path, mode, name, options):
    path = tmp_path / "train/class" / name
    path.parent.mkdir(parents=True)
    image = sample_image()
    (image if "A" in mode else image.convert("RGB")).convert(mode).save(path, **options)
    decoded = Image.open(path).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", decoded.size, "white"), decoded)
    ours = only_image(tmp_path, "--num-channels", 3).reshape(20, 28, 3) * 255
    assert np.abs(ours - np.asarray(expected)[..., :3]).max() <= 1.01

    path.write_bytes(path.read_bytes()[:-40])
    done = run(built("bin/vitpar"), "inspect", tmp_path, check=False)
    assert done.returncode == 2
    assert name in done.stderr


def test_sixteen_bits_are_kept(tmp_path):
    levels = np.random.default_rng(4).integers(65536, size=(4, 6), dtype=np.uint16)
    (tmp_path / "train/class").mkdir(parents=True)
    Image.fromarray(levels).save(tmp_path / "train/class/a.png")
    assert np.array_equal(np.round(only_image(tmp_path) * 65535).ravel(), levels.ravel())


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "f2", "f4", "f8"])
def test_volumes_are_numpys(tmp_path, dtype):
    volumes = np.random.default_rng(5).integers(200, size=(1, 6, 7, 8)).astype(dtype)
    np.save(tmp_path / "train_images.npy", np.asfortranarray(volumes) if "2" in dtype else volumes)
    np.save(tmp_path / "train_labels.npy", [3])
    assert np.allclose(
        only_image(tmp_path).ravel() * (255 if dtype == "u1" else 1), volumes.ravel()
    )
