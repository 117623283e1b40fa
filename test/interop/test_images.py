"""Decoding against Pillow, and arrays as NumPy writes them."""

import itertools

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from transformers.image_utils import load_image

from programs import built, read_data, run

RAW = "--patch-dim 1 --data-mean 0 --data-std 1 --train-samples 1".split()


def sample_image():
    return Image.fromarray(np.random.default_rng(3).integers(256, size=(20, 28, 4), dtype=np.uint8))


def only_image(folder, *flags):
    return read_data(folder, "vit", *RAW, "--data-path", folder, *flags)[0][0].numpy()


def in_mode(mode):
    image = sample_image()
    return (image if "A" in mode else image.convert("RGB")).convert(mode)


def place(folder, number):
    """A file with a class of its own, whose name says nothing about its format."""
    path = folder / "train" / str(number) / "a.jpg"
    path.parent.mkdir(parents=True)
    return path


def check_against_load_image(folder, cases):
    flags = [*RAW[:-1], len(cases), "--data-path", folder, "--num-channels", 3]
    pixels, labels = read_data(folder, "vit", *flags)
    assert sorted(labels.flatten().tolist()) == list(range(len(cases)))
    wrong = [
        cases[label]
        for ours, label in zip(pixels.numpy(), labels.flatten().tolist(), strict=True)
        if not np.array_equal(
            np.round(ours.ravel() * 255),
            np.asarray(load_image(str(folder / "train" / str(label) / "a.jpg"))).ravel(),
        )
    ]
    assert not wrong


def test_pixels_are_those_of_transformers(tmp_path):
    cases = [
        *((mode, "JPEG", {}) for mode in ("RGB", "L", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}),
        *((mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *((mode, "PNG", {"transparency": 5}) for mode in ("P", "L")),
        *(
            (mode, "WEBP", {"lossless": lossless})
            for mode in ("RGB", "RGBA")
            for lossless in (False, True)
        ),
        ("RGB", "WEBP", {"save_all": True, "append_images": [in_mode("L")]}),
        *((mode, "TIFF", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")),
        *(("RGB", "TIFF", {"compression": way}) for way in ("tiff_lzw", "packbits", "jpeg")),
        ("YCbCr", "TIFF", {"compression": "jpeg"}),
        ("1", "TIFF", {"compression": "group4"}),
        ("L", "TIFF", {"big_tiff": True}),
        ("L", "TIFF", {"tiffinfo": {262: 0}}),
        ("L", "TIFF", {"save_all": True, "append_images": [in_mode("L").resize((7, 5))]}),
        *((mode, "BMP", {}) for mode in ("L", "P", "RGB", "RGBA")),
        *((mode, "PPM", {}) for mode in ("L", "RGB")),
    ]
    for number, (mode, kind, options) in enumerate(cases):
        in_mode(mode).save(place(tmp_path, number), kind, **options)
    check_against_load_image(tmp_path, cases)

    for path in tmp_path.glob("train/*/a.jpg"):
        path.write_bytes(path.read_bytes()[:60])
    done = run(built("bin/vitpar"), "inspect", tmp_path, check=False)
    assert done.returncode == 2
    assert "a.jpg" in done.stderr


def test_orientations_are_those_of_transformers(tmp_path):
    kinds = ["JPEG", "PNG", "WEBP", "TIFF", "palette TIFF", "XMP WEBP", "profile PNG"]
    cases = list(itertools.product(kinds, range(1, 9)))
    for number, (kind, orientation) in enumerate(cases):
        image = in_mode("P" if "palette" in kind else "RGB")
        image = image.transpose(Image.Transpose.TRANSPOSE) if orientation > 4 else image
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        options = {"exif": exif}
        if "XMP" in kind:
            options = {"xmp": f"<tiff:Orientation>{orientation}</tiff:Orientation>".encode()}
        if "profile" in kind:
            text = f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n"
            options = {"pnginfo": PngImagePlugin.PngInfo()}
            options["pnginfo"].add_text("Raw profile type exif", text, zip=True)
        if "TIFF" in kind:
            options["compression"] = "tiff_lzw"
        image.save(place(tmp_path, number), kind.split()[-1], **options)
    check_against_load_image(tmp_path, cases)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_kept(tmp_path, kind):
    levels = np.random.default_rng(4).integers(65536, size=(4, 6), dtype=np.uint16)
    Image.fromarray(levels).save(place(tmp_path, 0), kind)
    assert np.array_equal(np.round(only_image(tmp_path) * 65535).ravel(), levels.ravel())


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "f2", "f4", "f8", ">f2", "bool"])
def test_volumes_are_numpys(tmp_path, dtype):
    volumes = np.random.default_rng(5).integers(200, size=(1, 6, 7, 8)).astype(dtype)
    np.save(tmp_path / "train_images.npy", np.asfortranarray(volumes) if "2" in dtype else volumes)
    np.save(tmp_path / "train_labels.npy", [3])
    assert np.allclose(
        only_image(tmp_path, "--img-d", 6).ravel() * (255 if dtype == "u1" else 1), volumes.ravel()
    )
