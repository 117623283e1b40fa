"""An imported ViT's pixels against AutoImageProcessor's, and the exported processor's too."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from draw_processor import PIXEL_TOLERANCE, STEPS, draw_images, draw_processor
from programs import built, hub_file, metrics_rows, read_data, run

DRAWN = [f"drawn-{seed}" for seed in range(int(os.environ.get("VITPAR_PROCESSORS", "150")))]
SHAPES = [(16, 16, 3), (15, 15, 3), (12, 21, 3), (20, 9, 3), (14, 14, 1), (9, 16, 1)]
SIDES = {"Blip": 384, "Chameleon": 512, "ConvNext": 384, "EfficientNet": 346, "MobileViT": 256}
SIDES |= {"OwlViT": 768, "Segformer": 512}
# The side of a model and its processor's keys, for what is seldom drawn.
CHOSEN = {
    f"default-{kind}": (SIDES.get(kind, 224), {"image_processor_type": f"{kind}ImageProcessor"})
    for kind in STEPS
} | {
    "square-clip": (224, {"image_processor_type": "CLIPImageProcessor", "use_square_size": True}),
    "transparent": (16, {"size": 16, "do_convert_rgb": True}),
    "type-in-config": (16, {"size": 19, "crop_size": 16}),
}
TINY = "--num-layers 1 --hidden-size 4 --num-attention-heads 1 --global-batch-size 1".split()


def tiny_vit(folder, height, width, channels, patch):
    sizes = {"image_size": [height, width], "num_channels": channels, "patch_size": patch}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 2}
    config = transformers.ViTConfig(hidden_size=2, **sizes, **layers)
    if not folder.exists():
        transformers.ViTForImageClassification(config).save_pretrained(folder)
    return folder


def make_case(root, name):
    rng, source = random.Random(name), root / name / "source"
    shape = (CHOSEN[name][0], CHOSEN[name][0], 3) if name in CHOSEN else rng.choice(SHAPES)
    patch = 2 if name in CHOSEN else 1
    shutil.copytree(tiny_vit(root / f"{shape}{patch}", *shape, patch), source)
    if name in CHOSEN:
        (source / "preprocessor_config.json").write_text(json.dumps(CHOSEN[name][1]))
    else:
        draw_processor(rng, source, *shape)
    paths = draw_images(rng, root / name / "images", shape[2])
    if name == "type-in-config":
        config = json.loads((source / "config.json").read_text())
        config["image_processor_type"] = "CLIPImageProcessor"
        (source / "config.json").write_text(json.dumps(config))
    if name == "transparent":
        for mode, side in (("RGBA", 16), ("RGBA", 40), ("LA", 23)):
            noise = np.random.default_rng(side).integers(256, size=(side, side, 4), dtype=np.uint8)
            paths.append(root / name / "images" / f"alpha{side}.png")
            Image.fromarray(noise).convert(mode).save(paths[-1])
    return root / name, paths, shape[2], patch


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("processors")
    made = {name: make_case(root, name) for name in [*DRAWN, *CHOSEN]}
    run(built("test/processor_pixels"), *(case[0] for case in made.values()), timeout=600)
    return made


def their_patches(folder, image, patch):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor([image], return_tensors="pt").pixel_values[0].float()
    return pixels.unfold(1, patch, patch).unfold(2, patch, patch).movedim(0, -1).flatten()


def processor_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*processor_config.json")}


@pytest.mark.parametrize("name", [*DRAWN, *CHOSEN])
def test_a_processor_keeps_its_meaning(cases, name):
    folder, paths, channels, patch = cases[name]
    report = (folder / "report").read_text()
    assert report.startswith("imported")
    assert "image processor" not in report
    assert processor_files(folder / "exported") == processor_files(folder / "source")
    for path in paths:
        image = Image.open(path)
        image = image if "A" in image.mode else image.convert("RGB" if channels == 3 else "L")
        ours = torch.from_numpy(np.fromfile(folder / "pixels" / path.name, np.float32))
        for side in ("source", "rewritten"):
            error = (ours - their_patches(folder / side, image, patch)).abs().max()
            assert error <= PIXEL_TOLERANCE, (side, image.size, processor_files(folder / side))


@pytest.mark.parametrize(
    ("shape", "dtype", "flags"),
    [
        ((6, 10, 3), "f4", ""),
        ((8, 8), "i2", "--img-resize squash"),
        ((6, 10, 4), "u1", ""),
        ((3, 10, 7), "f8", "--num-channels 7 --img-rescale 0.01 --data-mean 0.2 --data-std 2"),
        ((6, 10, 3), "u1", ""),
        ((31, 17, 3), "u1", "--img-h 6 --img-w 10 --img-resize squash --img-resample lanczos"),
        ((31, 17), "u1", "--img-h 10 --img-w 6 --img-resize shortest-edge --img-resize-to 9"),
    ],
)
def test_a_model_of_arrays_is_exported_with_its_pixels(tmp_path, shape, dtype, flags):
    array = np.random.default_rng(1).uniform(0 if dtype == "u1" else -300, 255, shape).astype(dtype)
    np.save(tmp_path / "train_images.npy", array[None])
    np.save(tmp_path / "train_labels.npy", [1])
    flags = ["--data-path", tmp_path, "--patch-dim", 1, "--train-iters", 1, *flags.split()]
    saving = ["--lr", 0, "--eval-iters", 0, "--save", tmp_path / "run"]
    run(built("bin/pretrain_vit"), *TINY, *flags, *saving)
    folders = ["--input", tmp_path / "run", "--output", tmp_path / "hf"]
    run(built("bin/vitpar"), "convert", *folders, "--to", "hf")
    ours = read_data(tmp_path, "vit", *flags)[0].flatten()
    theirs = their_patches(tmp_path / "hf", np.atleast_3d(array), 1)
    assert (ours - theirs).abs().max() <= PIXEL_TOLERANCE


@torch.no_grad()
def test_the_published_vit_starts_fine_tuning_at_transformers_loss(tmp_path):
    names = ("config.json", "model.safetensors", "preprocessor_config.json")
    (source,) = {Path(hub_file("google/vit-base-patch16-224", name)).parent for name in names}
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    labels, images = [3, 950], []
    for label, name, size in zip(
        labels, ("a.jpg", "b.png"), ((1000, 750), (131, 300)), strict=True
    ):
        path = tmp_path / "images/train" / model.config.id2label[label] / name
        path.parent.mkdir(parents=True)
        noise = np.random.default_rng(label).integers(256, size=(90, 90, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(size).save(path)
        images.append(Image.open(path))
    # The head keeps the rows of the two classes.
    logits = model(**processor(images, return_tensors="pt")).logits[:, labels]
    expected = torch.nn.functional.cross_entropy(logits, torch.arange(2))

    folders = ["--input", source, "--output", tmp_path / "run"]
    run(built("bin/vitpar"), "convert", *folders, "--to", "vitpar")
    flags = "--train-iters 1 --global-batch-size 2 --lr 0 --eval-iters 0 --log-interval 1".split()
    files = ["--data-path", tmp_path / "images", "--metrics-file", tmp_path / "metrics.jsonl"]
    run(built("bin/pretrain_vit"), "--pretrained-checkpoint", tmp_path / "run", *flags, *files)
    loss = metrics_rows(tmp_path / "metrics.jsonl", "train")[0]["loss"]
    assert loss == pytest.approx(expected.item(), abs=1e-4)
