"""Drawn image processors and images, for comparing vitpar's pixels with transformers'."""

import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

# Of normalised pixels. It allows for fp32's rounding; one level of a byte is at least 1e-3.
PIXEL_TOLERANCE = 1e-5

# What each processor does beside resizing. Those that end in "!" do it by default.
STEPS = {
    "ViT": "crop pad",
    "DeiT": "crop! pad",
    "Bit": "crop! pad",
    "CLIP": "crop! pad",
    "ChineseCLIP": "crop! pad",
    "Siglip": "crop pad",
    "Blip": "crop pad",
    "OwlViT": "crop pad",
    "Pvt": "crop pad",
    "Chameleon": "crop! pad",
    "MobileNetV1": "crop! pad",
    "Levit": "crop! pad",
    "PoolFormer": "crop! pad",
    "MobileNetV2": "crop!",
    "MobileViT": "crop!",
    "Beit": "crop",
    "ConvNext": "crop",
    "EfficientNet": "crop",
    "Segformer": "",
}


def spell_size(rng, height, width):
    forms = [{"height": height, "width": width}, [height, width]]
    return rng.choice(forms + [height] * (height == width))


def draw_size(rng, kind, height, width):
    """Any size that the processor takes, near the model's."""

    def near(side):
        return rng.randint(max(6, side - 4), side + 12)

    edge = near(min(height, width))
    forms = [{"shortest_edge": edge}, edge]
    if kind != "ConvNext":
        forms += [{"height": near(height), "width": near(width)}, [edge, edge]]
        forms.append({"shortest_edge": edge, "longest_edge": edge + rng.randint(1, 12)})
    if kind not in ("ConvNext", "Levit", "PoolFormer"):
        forms.append({"max_height": near(height), "max_width": near(width)})
    return rng.choice(forms)


def draw_geometry(rng, kind, height, width):
    steps = STEPS[kind]
    if kind == "ConvNext" and height == width and rng.random() < 0.6:
        return {"size": rng.choice([height, {"shortest_edge": height}])}
    plans = ["crop", "crop"] * ("crop" in steps) + ["pad"] * ("pad" in steps)
    plan = rng.choice(plans + ["squash"] * (kind not in ("ConvNext", "PoolFormer")))
    keys = {}
    if plan == "crop" or (
        plan == "pad" and (kind in ("Levit", "PoolFormer") or rng.random() < 0.5)
    ):
        less = [rng.randrange(min(side, 6)) * (plan == "pad") for side in (height, width)]
        keys["size"] = draw_size(rng, kind, height, width)
        keys["crop_size"] = spell_size(rng, height - less[0], width - less[1])
        if "crop!" not in steps or rng.random() < 0.5:
            keys["do_center_crop"] = True
        if rng.random() < 0.15:
            keys["do_resize"] = rng.choice([False, None])
        if kind != "ConvNext" and rng.random() < 0.2:
            keys["default_to_square"] = rng.random() < 0.5
    else:
        keys["size"] = spell_size(rng, height, width)
        if plan == "pad":
            keys["size"] = {"max_height": height, "max_width": width}
        if isinstance(keys["size"], int) and kind not in ("ViT", "DeiT", "Beit"):
            keys["default_to_square"] = True
        if "crop!" in steps or rng.random() < 0.3:
            keys |= {"do_center_crop": rng.choice([False, None]), "crop_size": 5}
    if plan == "pad":
        keys |= {"do_pad": True, "pad_size": spell_size(rng, height, width)}
    return keys


def draw_values(rng, kind, channels):
    """Keys that leave the pixels within a few units of 0."""
    keys, unit = {}, 1
    if rng.random() < 0.2 and kind not in ("MobileViT", "EfficientNet"):
        keys["do_rescale"], unit = False, 255
    elif rng.random() < 0.5:
        keys["rescale_factor"] = rng.choice([1 / 255, 1 / 127.5, 0.004])
    if unit == 1 and rng.random() < 0.15:
        keys["do_normalize"] = rng.choice([False, None])
    for key, low in (("image_mean", 0.1), ("image_std", 0.45)):
        if unit != 1 or channels != 3 or rng.random() < 0.6:
            values = [round(rng.uniform(low, 1.1) * unit, 3) for _ in range(channels)]
            keys[key] = values if rng.random() < 0.8 else values[0]
    if channels != 3 or rng.random() < 0.4:
        keys["do_convert_rgb"] = channels == 3 and rng.random() < 0.7
    return keys


def draw_processor(
    rng: random.Random, folder: Path, height: int, width: int, channels: int
) -> None:
    """Writes a processor whose output has this size. With no type, it needs a ViT's config.json."""
    kind = rng.choice(["ViT", "ViT", "ViT", "ConvNext", *STEPS])
    keys = draw_geometry(rng, kind, height, width) | draw_values(rng, kind, channels)
    if rng.random() < 0.7:
        keys["resample"] = rng.choice([2, 3, *Image.Resampling])
    extras = {
        "ConvNext": {"crop_pct": [0.875, 0.95, 1.0, 1.1]},
        "PoolFormer": {"crop_pct": [0.875, 1.0]},
        "EfficientNet": {"rescale_offset": [False, True], "include_top": [False, True]},
        "MobileViT": {"do_flip_channel_order": [False, True]},
    }
    harmless = {"do_reduce_labels": [False], "processor_class": ["Other"], "unheard_of": [[1]]}
    for key, values in (harmless | extras.get(kind, {})).items():
        if rng.random() < 0.5:
            keys[key] = rng.choice(values)

    types = [{"feature_extractor_type": f"{kind}FeatureExtractor"}, *[{}] * (kind == "ViT")]
    types += [{"image_processor_type": f"{kind}ImageProcessor{end}"} for end in ("", "Fast", "Pil")]
    keys |= rng.choice(types)
    files = rng.choice(
        [
            *[{"preprocessor_config.json": keys}] * 3,
            {"preprocessor_config.json": keys, "processor_config.json": {"patch_size": 3}},
            {"processor_config.json": {"image_processor": keys}},
            {
                "processor_config.json": {"image_processor": keys},
                "preprocessor_config.json": {"size": 7, "image_mean": 0.9},
            },
        ]
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def draw_images(rng: random.Random, folder: Path, channels: int = 3) -> list[Path]:
    """Three opaque images in `folder` itself, in the order of their names.

    Convert one to "RGB" for a processor. With `channels` 1 they are all grey, since transformers
    has no way from colour to grey.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index in range(3):
        height = rng.randint(7, 70)
        width = rng.randint(max(7, height // 3), min(70, height * 3))
        noise = np.random.default_rng(rng.getrandbits(32))
        image = Image.fromarray(noise.integers(256, size=(height, width, 3), dtype=np.uint8))
        kinds = [("L", "png"), ("L", "jpg")]
        kinds += [("RGB", "png"), ("RGB", "jpg"), ("RGB", "jpg"), ("P", "png")] * (channels == 3)
        mode, ending = rng.choice(kinds)
        paths.append(folder / f"{index}.{ending}")
        image.convert(mode).save(paths[-1])
    return paths
