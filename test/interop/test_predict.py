"""netCDF4, nibabel, Pillow and TensorBoard, on a ViT's predictions and pictures."""

import re

import netCDF4
import nibabel
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from programs import built, metrics_rows, run

MODEL = """
    --num-layers 1 --hidden-size 16 --num-attention-heads 2 --patch-dim 2 --global-batch-size 4
    --train-iters 2 --lr 1e-2 --device cpu --threads 1
""".split()
RAMP = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])


def train(folder, *flags):
    outputs = ["--save", folder / "run", "--metrics-file", folder / "metrics.jsonl"]
    run(built("bin/pretrain_vit"), *MODEL, *outputs, *flags)
    return metrics_rows(folder / "metrics.jsonl", "valid")[-1]


def predict(folder, *flags, check=True):
    command = [built("bin/vitpar"), "predict", "--load", folder / "run", "--device", "cpu"]
    return run(*command, "--threads", 1, *flags, check=check)


def panels(path, shape):
    """The pixels within each grey frame of a figure, as [panels, *shape, 3]."""
    image = np.asarray(Image.open(path))
    frame = (image == 90).all(2)
    corners = frame[:-1, :-1] & frame[1:, :-1] & frame[:-1, 1:] & ~frame[1:, 1:]
    found = []
    for top, left in np.argwhere(corners) + 1:
        zoom = np.argmax(frame[top, left:]) // shape[1]
        found.append(image[top::zoom, left::zoom][: shape[0], : shape[1]])
    return np.array(found)


def test_a_netcdf_forecast_has_the_score_and_the_picture_of_its_evaluation(tmp_path):
    sst = np.random.default_rng(0).normal(290, 3, (8, 5, 6)).astype(np.float32)
    sst[:, 0, 1] = np.nan
    source, output = tmp_path / "sst.nc", tmp_path / "forecast.nc"
    with netCDF4.Dataset(source, "w") as file:
        for name, values, units in [
            ("time", [0, 6, 18, 24, 30, 36, 42, 48], "hours since 2000-01-01"),
            ("lat", np.arange(5) * 10, "degrees_north"),
            ("lon", np.arange(6) * 60, "degrees_east"),
        ]:
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
            file[name].units = units
        file.createVariable("sst", "f4", ("time", "lat", "lon"), fill_value=-9).units = "K"
        file["sst"][:] = np.ma.masked_invalid(sst)
        file.createVariable("wind", "f4", ("time", "lat", "lon"))[:] = np.nan_to_num(sst)
        file.createVariable("depth", "f4", ("lat", "lon"))[:] = np.arange(30).reshape(5, 6)
    flags = "--task dense --lead-time 1 --input-steps 2 --split 3,1 --variables sst depth".split()
    flags += ["--target-variables", "sst", "--tensorboard-dir", tmp_path / "events"]
    score = train(tmp_path, *flags, "--data-path", source, "--eval-pictures", 1)
    flags = ["--input", source, "--output", output, "--rollout-steps", 2]
    refused = predict(tmp_path, *flags, "--variables", "sst", "wind", check=False)
    assert "wind is not forecast but changes" in refused.stderr
    predict(tmp_path, *flags, "--nproc", 2)

    with netCDF4.Dataset(output) as file:
        assert file["sst"].units == "K"
        assert list(file["lat"][:]) == [0, 10, 20, 30, 40]
        assert list(file["time"][:]) == [6, 18, 24, 30, 36, 42, 48]
        forecasts = file["sst"][:].filled(np.nan)
    missing = np.tile(np.isnan(sst[0]), (7, 2, 1, 1))
    missing[1] = True  # its two input steps span the gap
    assert np.array_equal(np.isnan(forecasts), missing)
    error = forecasts[5, 0] - sst[7]
    assert np.sqrt(np.nanmean(error**2)) == pytest.approx(score["rmse"], rel=1e-4)

    picture = tmp_path / "run/pictures/valid_0_iter_0000002.png"
    shown = np.array([sst[6], sst[7], forecasts[5, 0]])[:, ::-1]  # north is up
    places = 4 * (shown - np.nanmin(shown)) / (np.nanmax(shown) - np.nanmin(shown))
    colours = np.stack([np.interp(places, range(5), part) for part in RAMP.T], -1)
    drawn = panels(picture, (5, 6)).astype(int)
    assert np.abs(drawn[:3] - np.nan_to_num(colours, nan=150)).max() <= 1
    large = np.abs(error[::-1]) > 0.05 * np.nanmax(np.abs(error))
    assert np.array_equal((drawn[3, ..., 0] > drawn[3, ..., 2])[large], error[::-1][large] > 0)

    events = EventAccumulator(str(tmp_path / "events")).Reload()
    (image,) = events.Images("pictures/valid_0")
    assert image.encoded_image_string == picture.read_bytes()
    assert (image.step, image.width, image.height) == (2, *Image.open(picture).size)
    assert {"loss", "loss validation", "rmse validation"} <= set(events.Tags()["scalars"])


def test_a_nifti_mask_has_the_geometry_and_the_score_of_its_evaluation(tmp_path):
    volume = np.random.default_rng(0).normal(size=(8, 12, 4)).astype(np.float32)
    affine = np.array([[-2, 0, 0, 9], [0, 1.5, 0, -3], [0, 0, 4, 1], [0, 0, 0, 1]])
    source, output = tmp_path / "head.nii.gz", tmp_path / "mask.nii.gz"
    nibabel.save(nibabel.Nifti1Image(volume, affine), source)
    flags = "--task segment --target-threshold 0 --held-out y=8:12 --img-h 4 --img-w 4".split()
    score = train(
        tmp_path, *flags, "--data-path", source, "--target-path", source, "--eval-pictures", 1
    )
    predict(tmp_path, "--input", source, "--output", output, "--window-overlap", 0)

    mask = nibabel.load(output)
    assert mask.shape == volume.shape
    assert np.array_equal(mask.affine, affine)
    chosen, truth = np.asarray(mask.dataobj)[:, 8:], volume[:, 8:] > 0
    dice = 2 * (chosen * truth).sum() / (chosen.sum() + truth.sum())
    assert dice == pytest.approx(score["dice"])

    flags = ["--load", tmp_path / "run", "--skip-train", "--predictions-file", tmp_path / "p"]
    refused = run(built("bin/pretrain_vit"), *flags, check=False)
    assert (refused.returncode, "vitpar predict" in refused.stderr) == (2, True)


def test_labels_and_channels_are_known_by_their_names(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 4, 4)).astype("f4")
    with netCDF4.Dataset(path := tmp_path / "animals.nc", "w") as file:
        for axis, size in zip(("time", "y", "x"), values.shape, strict=True):
            file.createDimension(axis, size)
        for name, field in {"u": values, "v": -values}.items():
            file.createVariable(name, "f4", ("time", "y", "x"))[:] = field
        for name, label in {"cat": 1, "dog": 0}.items():
            file.createVariable(name, "i1", ("time",))[:] = label
    data = ["--task", "multilabel", "--data-path", path, "--variables", "u", "v"]
    train(tmp_path, *data, "--target-variables", "cat", "dog")

    def start_from_it(*flags):
        command = [built("bin/pretrain_vit"), "--load", tmp_path / "run", *data, *MODEL, *flags]
        return run(*command, check=False)

    swapped = ["--target-variables", "dog", "cat"]
    judged = start_from_it("--skip-train", "--allow-changed-data", *swapped)
    assert "no head for these classes" in judged.stderr
    tuned = start_from_it("--finetune", *swapped, "--lr", 0, "--save", tmp_path / "tuned")
    assert tuned.returncode == 0, tuned.stderr
    heads = []
    for name in ("run", "tuned"):
        flags = ["--input", tmp_path / name, "--output", tmp_path / f"{name}.out", "--to"]
        run(built("bin/vitpar"), "convert", *flags, "safetensors")
        heads.append(load_file(next((tmp_path / f"{name}.out").glob("*.safetensors"))))
    assert np.array_equal(heads[0]["head.weight"], heads[1]["head.weight"][::-1])
    crossed = start_from_it("--finetune", *swapped, "--variables", "v", "u")
    assert "is v, where the model has u" in crossed.stderr


def test_a_scan_has_its_own_mean_and_keeps_its_scale_in_another_type(tmp_path):
    scan = np.zeros((200, 200, 200), "u1")
    scan[30:-30, 30:-30, 30:-30] = 200
    for name, kind in {"floats": "f4", "bytes": "u1"}.items():
        nibabel.Nifti1Image(scan.astype(kind), np.eye(4)).to_filename(tmp_path / f"{name}.nii")

    def mean_of(name, *flags):
        sizes = ["--task", "mae", "--img-d", 4, "--img-h", 4, "--img-w", 4, "--eval-iters", 0]
        sizes += "--decoder-num-layers 1 --decoder-hidden-size 12".split()
        sizes += ["--decoder-num-attention-heads", 2, "--data-path", tmp_path / f"{name}.nii"]
        done = run(built("bin/pretrain_vit"), *MODEL, *sizes, *flags)
        return float(re.search(r"inputs.*: mean ([\d.]+)", done.stdout)[1])

    mean = mean_of("floats", "--save", tmp_path / "run")
    assert mean == pytest.approx(scan.mean(), rel=0.06)
    assert mean_of("bytes", "--pretrained-checkpoint", tmp_path / "run") == mean
