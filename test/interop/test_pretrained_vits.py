"""ViTMAE and DINOv2 compute as in transformers: imported, at another size and exported."""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.vit_mae.modeling_vit_mae import build_2d_sinusoidal_position_embedding

from test_folders import probe

RUN = "--mock-data --lr 0 --train-iters 1 --global-batch-size 1 --eval-iters 0"
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 2}
DECODER = {
    "decoder_hidden_size": 12,
    "decoder_num_hidden_layers": 3,
    "decoder_num_attention_heads": 3,
    "decoder_intermediate_size": 10,
}

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def with_noise(model):
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm" in name and "weight" in name else 0, 0.3)
    return model.eval()


def small_mae(kind, sines, **keys):
    config = transformers.ViTMAEConfig(
        image_size=8, intermediate_size=24, **SIZES, **DECODER, **keys
    )
    model = with_noise(kind(config))
    for name, table in model.named_parameters():
        if sines and ("position" in name or "pos_embed" in name):
            width = table.shape[-1]
            rows_first = build_2d_sinusoidal_position_embedding(4, 4, width, cls_token=True)
            table.copy_(rows_first.roll(width // 2, -1))
    return model


def prepare(folder, model, pixels, flags, newer_names=False):
    model.save_pretrained(folder / "source")
    if newer_names:
        save_file(model.state_dict(), folder / "source/model.safetensors")
    torch.save(pixels, folder / "in.pt")
    (folder / "tune.json").write_text(json.dumps(f"{RUN} {flags}".split()))
    return folder


def outputs_of(folder, result):
    assert "refused" not in result, result["refused"]
    return torch.load(folder / "logits.pt")


def reopened(kind, folder):
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    assert model.config.architectures == [kind.__name__]
    return model


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)


def test_vit_mae_has_the_loss_of_transformers(tmp_path):
    kind = transformers.ViTMAEForPreTraining
    pixels, noise = torch.randn(3, 3, 8, 8), torch.rand(3, 16)
    models = [
        small_mae(kind, True, mask_ratio=0.7),
        small_mae(kind, False, mask_ratio=0.7, norm_pix_loss=True),
    ]
    folders = [prepare(tmp_path / str(i), m, pixels, "", i == 1) for i, m in enumerate(models)]
    for folder in folders:
        torch.save(noise.argsort(1)[:, :4].sort(1).values, folder / "visible.pt")
    results = probe(folders)
    for model, folder, result in zip(models, folders, results, strict=True):
        painted, loss = outputs_of(folder, result)
        for theirs in [model, *(reopened(kind, folder / name) for name in ["exported", "tuned"])]:
            output = theirs(pixels, noise=noise)
            assert_close(painted, output.logits)
            assert_close(loss.float(), output.loss)
    kinds = [result["settings"]["position-embedding-type"] for result in results]
    assert kinds == [["sincos"], ["learned_absolute"]]


def test_the_encoder_of_vit_mae_becomes_a_classifier_at_another_size(tmp_path):
    pixels = torch.randn(2, 3, 12, 6)
    flags = "--task classify --num-classes 3 --img-h 12 --img-w 6"
    flags += " --position-embedding-type learned_absolute"
    kinds = [transformers.ViTMAEModel, transformers.ViTMAEForPreTraining]
    models = [small_mae(kind, i == 0, mask_ratio=0.0) for i, kind in enumerate(kinds)]
    folders = [prepare(tmp_path / str(i), model, pixels, flags) for i, model in enumerate(models)]
    in_order = torch.arange(18.0).expand(2, -1)
    for model, folder, result in zip(models, folders, probe(folders), strict=True):
        features, logits = outputs_of(folder, result)
        theirs = model.base_model(pixels, noise=in_order, interpolate_pos_encoding=True)
        assert_close(features, theirs.last_hidden_state)
        classifier = reopened(transformers.ViTForImageClassification, folder / "tuned")
        assert_close(logits, classifier(pixels).logits)
        for name, weight in reopened(type(model), folder / "exported").state_dict().items():
            assert_close(weight, model.state_dict()[name])


def test_dinov2_has_the_features_of_transformers(tmp_path):
    """Its table of positions is for 14 pixels, and its processor makes images of 8."""
    cases = []
    for kind, gated, newer_names, side in [
        (transformers.Dinov2Model, False, False, 8),
        (transformers.Dinov2Model, True, True, 14),
        (transformers.Dinov2ForImageClassification, True, False, 20),
        (transformers.Dinov2ForImageClassification, False, True, 8),
    ]:
        config = transformers.Dinov2Config(
            image_size=14, mlp_ratio=3, use_swiglu_ffn=gated, num_labels=3, **SIZES
        )
        model, pixels = with_noise(kind(config)), torch.randn(2, 3, side, side)
        flags = "--mock-data=false --shapes-data --num-classes 3"
        flags += "" if side == 8 else f" --img-h {side} --img-w {side}"
        folder = prepare(tmp_path / str(len(cases)), model, pixels, flags, newer_names)
        processor = {"size": {"shortest_edge": 12}, "crop_size": 8}
        (folder / "source/preprocessor_config.json").write_text(json.dumps(processor))
        cases.append((model, pixels, folder))

    for (model, pixels, folder), result in zip(cases, probe([c[2] for c in cases]), strict=True):
        features, logits = outputs_of(folder, result)
        exported = reopened(type(model), folder / "exported")
        tuned = reopened(transformers.Dinov2ForImageClassification, folder / "tuned")
        assert (exported.config.image_size, tuned.config.image_size) == (14, pixels.shape[-1])
        for theirs in [model, exported, tuned]:
            assert_close(features, theirs.base_model(pixels).last_hidden_state)
            if hasattr(theirs, "classifier"):
                assert_close(logits, theirs(pixels).logits)
        processor = transformers.AutoImageProcessor.from_pretrained(folder / "tuned", backend="pil")
        assert processor.crop_size["height"] == pixels.shape[-1]
        assert processor.size["shortest_edge"] == pixels.shape[-1] * 12 // 8


def test_a_regression_is_exported_in_the_units_of_its_data(tmp_path):
    sizes = SIZES | {"patch_size": [2, 4], "image_size": 8, "intermediate_size": 8}
    config = transformers.ViTConfig(num_labels=2, problem_type="regression", **sizes)
    kind = transformers.ViTForImageClassification
    model, pixels = with_noise(kind(config)), torch.randn(2, 3, 8, 8)
    prepare(tmp_path, model, pixels, "--num-targets 2 --target-mean 3 -1 --target-std 2 0.5")
    _, standardised = outputs_of(tmp_path, *probe([tmp_path]))
    assert_close(standardised, model(pixels).logits)
    assert_close(standardised, reopened(kind, tmp_path / "exported")(pixels).logits)
    tuned = reopened(kind, tmp_path / "tuned")
    assert tuned.config.problem_type == "regression"
    in_units = standardised * torch.tensor([2, 0.5]) + torch.tensor([3, -1])
    assert_close(in_units, tuned(pixels).logits)
