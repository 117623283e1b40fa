"""A Hugging Face folder means to vitpar what it means to transformers, and so does its export.

VITPAR_FOLDERS_FIRST and VITPAR_FOLDERS_COUNT draw other folders than the usual 200.
"""

import json
import os
import random
import shutil
import zipfile
from types import SimpleNamespace

import pytest
import torch
import transformers
from PIL import Image

from draw_model import (
    ANY_WIDTH,
    FAMILIES,
    HARMLESS,
    LIKE_LLAMA,
    auto_class,
    draw_config,
    draw_model,
)
from draw_processor import PIXEL_TOLERANCE, draw_images, draw_processor
from draw_tokenizer import draw_texts, draw_tokenizer
from programs import built, run

FIRST = int(os.environ.get("VITPAR_FOLDERS_FIRST", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("VITPAR_FOLDERS_COUNT", "200")))
KEPT = ["LICENSE", "README.md", "notes.txt", "chat_template.jinja"]
NOT_KEPT = ["tf_model.h5", "flax_model.msgpack", "optimizer.pt", "trainer_state.json", "own.py"]
# Where each of our options acts in their models.
DROPOUT_MODULES = {
    "embedding-dropout": ("transformer.drop", "emb_dropout", "embeddings.dropout"),
    "hidden-dropout": ("resid_dropout", "post_mlp_dropout", "layers.0.dropout"),
    "attention-dropout": ("attn_dropout",),
}


def probe(folders):
    run(built("test/probe_folders"), *folders, timeout=600)
    return [json.loads((folder / "result.json").read_text()) for folder in folders]


def dropouts_of(model):
    """From the modules, and so not from the keys that vitpar reads."""
    found = dict.fromkeys(DROPOUT_MODULES, 0.0)
    for name, module in model.named_modules():
        for option, endings in DROPOUT_MODULES.items():
            if name.endswith(endings):
                found[option] = module.p
        if name.endswith(("0.self_attn", "0.attention")):
            is_opt = model.config.model_type == "opt"
            found["attention-dropout"] = module.dropout if is_opt else module.attention_dropout
        if name.endswith("decoder.layers.0"):
            found["hidden-dropout"] = module.dropout
    return found


@torch.no_grad()
def read_with_transformers(case, folder):
    model = auto_class(case.family).from_pretrained(folder, **ANY_WIDTH, dtype=torch.float32)
    read = SimpleNamespace(config=model.config, dropouts=dropouts_of(model))
    read.logits = model(case.inputs).logits
    if case.family == "vit":
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        mode = "RGB" if model.config.num_channels == 3 else "L"
        images = [Image.open(path).convert(mode) for path in case.images]
        read.pixels = processor(images, return_tensors="pt").pixel_values.float()
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        read.tokens = [tokenizer(text).input_ids for text in case.texts]
    return read


def as_hub_snapshot(source):
    blobs = source.with_name("blobs")
    blobs.mkdir()
    for index, path in enumerate(sorted(source.iterdir())):
        if path.is_file():
            path.rename(blobs / str(index))
            path.symlink_to(f"../blobs/{index}")


def draw_case(seed, folder):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    case = SimpleNamespace(folder=folder, family=FAMILIES[seed % len(FAMILIES)])
    source = folder / "source"
    source.mkdir(parents=True)
    if case.family == "vit":
        config = draw_config(rng, "vit", 0)
        size, channels = config.image_size, config.num_channels
        height, width = (size, size) if isinstance(size, int) else size
        draw_processor(rng, source, height, width, channels)
        case.images = draw_images(rng, folder / "images", channels)
        case.inputs = torch.randn(2, channels, height, width, generator=generator)
    else:
        config = draw_config(rng, case.family, draw_tokenizer(rng, source, case.family))
        case.texts = draw_texts(rng)
        (folder / "texts.json").write_text(json.dumps(case.texts))
        case.inputs = torch.randint(config.vocab_size, (2, 12), generator=generator)
    torch.save(case.inputs, folder / "in.pt")
    draw_model(rng, source, config)
    for name in rng.sample(KEPT + NOT_KEPT, 3):
        (source / name).write_text(f"{name} of {seed}")
    if rng.random() < 0.2:
        as_hub_snapshot(source)
    return case


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # these models are too small to share out
    drawn = {seed: draw_case(seed, root / str(seed)) for seed in SEEDS}
    results = probe([case.folder for case in drawn.values()])
    for case, result in zip(drawn.values(), results, strict=True):
        case.result = result
    yield drawn
    torch.set_num_threads(threads)


def as_patches(pixels, side):
    return pixels.unfold(2, side, side).unfold(3, side, side).movedim(1, -1).flatten(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_drawn_folder_keeps_its_meaning(cases, seed):
    case = cases[seed]
    ours, source, exported = case.result, case.folder / "source", case.folder / "exported"
    assert "refused" not in ours, ours["refused"]
    theirs, back = read_with_transformers(case, source), read_with_transformers(case, exported)

    tolerance = 1e-5 if case.family in LIKE_LLAMA else 1e-4
    assert (torch.load(case.folder / "logits.pt") - theirs.logits).abs().max() < tolerance
    assert (back.logits - theirs.logits).abs().max() < tolerance
    assert {name: float(ours["settings"][name][0]) for name in theirs.dropouts} == theirs.dropouts
    assert back.dropouts == theirs.dropouts
    assert back.config.model_type == case.family
    for key in [*HARMLESS, "id2label", "bos_token_id", "eos_token_id", "pad_token_id"]:
        assert getattr(back.config, key, None) == getattr(theirs.config, key, None), key
    for name in KEPT:
        assert not (source / name).exists() or (exported / name).read_text() == f"{name} of {seed}"
    if (generation := source / "generation_config.json").exists():
        assert (exported / generation.name).read_bytes() == generation.read_bytes()
    assert not any((exported / name).exists() for name in NOT_KEPT)

    if case.family == "vit":
        patches = torch.tensor([ours["patches"][path.name] for path in case.images])
        expected = as_patches(theirs.pixels, int(ours["settings"]["patch-dim"][0]))
        assert (patches - expected).abs().max() <= PIXEL_TOLERANCE
        assert (back.pixels - theirs.pixels).abs().max() <= PIXEL_TOLERANCE
    else:
        assert ours.get("tokens") == theirs.tokens, ours["imported"]
        assert back.tokens == theirs.tokens


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_base_model_keeps_its_body(tmp_path, family):
    config = draw_config(random.Random(1), family, 30)
    config.tie_word_embeddings = False
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(tmp_path / "source")
    (result,) = probe([tmp_path])
    assert ("no classifier" if family == "vit" else "drawn at random") in result["imported"]
    back = transformers.AutoModel.from_pretrained(tmp_path / "exported").state_dict()
    for name, weight in model.state_dict().items():
        if name.startswith("pooler."):
            assert name in result["imported"]
        else:
            # OPT's first two positions are for padding, which attention never sees.
            first = 2 if "embed_positions" in name else 0
            assert torch.equal(back[name][first:], weight[first:]), name


class Touches:
    """Unpickling this would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_is_read_as_data_or_refused(tmp_path):
    model = auto_class("llama").from_config(draw_config(random.Random(0), "llama", 30))
    model.config.save_pretrained(tmp_path / "config")
    weights, folders = model.state_dict(), []

    def new_file():
        folders.append(tmp_path / str(len(folders)))
        shutil.copytree(tmp_path / "config", folders[-1] / "source")
        return folders[-1] / "source/pytorch_model.bin"

    torch.save(weights, sound := new_file(), pickle_protocol=4)
    torch.save(weights, old := new_file(), _use_new_zipfile_serialization=False)
    torch.save({**weights, "extra": Touches(tmp_path / "touched")}, new_file())
    torch.save(list(weights.values()), new_file())
    torch.save({**weights, "extra": torch.ones(1).expand(10**6, 10**6)}, new_file())
    new_file().write_text("version 1\noid sha256:00\nsize 1\n")
    new_file().write_bytes(sound.read_bytes()[:-100])
    new_file().write_bytes(old.read_bytes()[:-1])
    with zipfile.ZipFile(sound) as plain, zipfile.ZipFile(new_file(), "w") as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED)
    causes = ["", "", "runs no code", "state_dict", "larger than its storage", "Git LFS"]
    causes += ["cut short", "cut short", "compressed"]
    rng = random.Random(0)
    for file in [sound, old] * 100:
        damaged = bytearray(file.read_bytes())
        damaged[rng.choice([rng.randrange(2000), -rng.randrange(1, 1000)])] = rng.randrange(256)
        new_file().write_bytes(damaged)

    refusals = [result.get("refused", "") for result in probe(folders)]  # any other error fails it
    for cause, refusal in zip(causes, refusals, strict=False):
        assert cause in refusal if cause else not refusal
    assert not (tmp_path / "touched").exists()
    assert not any("frame #" in refusal for refusal in refusals)
