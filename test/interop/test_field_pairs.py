"""Files whose order, times, channels or orientation do not suit their partners, or the model."""

import h5py
import netCDF4
import nibabel
import numpy as np

from programs import built, run
from test_predict import MODEL, predict, train


def inspect(*flags):
    result = run(built("bin/vitpar"), "inspect", *flags, check=False)
    return result.stdout + result.stderr


def weather(path, hours, lat=(30, 0, -30), levels=(500, 850), units="K", per_hour=1):
    with netCDF4.Dataset(path, "w") as file:
        for name, values in [
            ("time", np.multiply(hours, per_hour)),
            ("level", levels),
            ("lat", lat),
            ("lon", (0, 90)),
        ]:
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].units = ("hours" if per_hour == 1 else "minutes") + " since 2000-01-01"
        field = file.createVariable("t", "f4", tuple(file.dimensions))
        field.units = units
        field[:] = np.random.default_rng(0).normal(size=field.shape)
    return path


def test_folders_of_subjects_are_paired_by_name(tmp_path):
    scans, masks = tmp_path / "scans", tmp_path / "masks"
    for folder, name in [(scans, "s{}_0000.nii"), (masks, "s{}.nii")]:
        folder.mkdir()
        for subject in (1, 2, 10):  # a wrong pair would differ in size
            affine = np.diag([-1 if subject == 10 else 1, 1, 1, 1])
            volume = nibabel.Nifti1Image(np.ones((2, 2, subject + 1), np.float32), affine)
            nibabel.save(volume, folder / name.format(subject))
    flags = [scans, *"--task segment --target-threshold 0 --split 2,1 --target-path".split()]
    told = inspect(*flags, *sorted(masks.iterdir()))
    assert f"valid has 1 record, starting with {scans}/s10_0000.nii" in told
    assert "the axis x points to R in" in told
    mirrored = nibabel.Nifti1Image(np.ones((2, 2, 3), np.float32), np.diag([-1, 1, 1, 1]))
    nibabel.save(mirrored, masks / "s2.nii")
    assert f"and points to L in its target {masks}/s2.nii" in inspect(*flags, masks)
    (masks / "s2.nii").rename(masks / "s3.nii")
    assert "s2_0000.nii has no target" in inspect(*flags, masks)


def test_a_folder_is_split_only_if_it_holds_files_of_fields(tmp_path):
    fields, arrays = tmp_path / "fields", tmp_path / "arrays"
    fields.mkdir()
    arrays.mkdir()
    for index in range(4):
        with h5py.File(fields / f"{index}.h5", "w") as file:
            file["a"] = np.random.default_rng(index).normal(size=(4, 4))
    flags = "--task mae --decoder-num-layers 1 --split 1,1 --data-path".split()
    assert train(tmp_path, *flags, fields)["samples"] == 2
    for kind in ("u1", "f4"):  # read as pictures, and as fields
        np.save(arrays / "train_images.npy", np.ones((4, 4, 4), kind))
        refused = run(built("bin/pretrain_vit"), *MODEL, *flags, arrays, check=False)
        assert "whose files name their splits" in refused.stderr


def test_a_list_of_numbers_in_each_file_is_its_vector(tmp_path):
    for index in range(2):
        with h5py.File(tmp_path / f"{index}.h5", "w") as file:
            file["full"], file["par"] = np.ones((2, 2, 2, 4)), [1.0, 2, 3 + index]
    flags = "--task regress --variables full --data-axes zyxc --target-variables par --split 1"
    assert "targets: mean 1 2 3.5," in inspect(tmp_path, *flags.split())


def test_targets_at_other_times_are_noticed(tmp_path):
    flags = [weather(tmp_path / "x.nc", [0, 6, 12]), "--task", "dense", "--target-path"]
    assert "warning" not in inspect(*flags, weather(tmp_path / "a.nc", [0, 6, 12], per_hour=60))
    assert "is 2 time steps later" in inspect(*flags, weather(tmp_path / "b.nc", [12, 18, 24]))
    assert "has the time 12, and record 2" in inspect(
        *flags, weather(tmp_path / "c.nc", [0, 6, 18])
    )


def test_a_forecast_knows_its_train_data(tmp_path):
    series = weather(tmp_path / "train.nc", range(0, 24, 6))
    train(tmp_path, *"--task dense --lead-time 1 --split 1,1 --data-path".split(), series)

    def forecast(name, hours, *flags, **unlike):
        source, output = weather(tmp_path / f"{name}.nc", hours, **unlike), tmp_path / f"{name}2.nc"
        result = predict(tmp_path, "--input", source, "--output", output, *flags, check=False)
        if result.returncode != 0:
            return result.stderr, None
        with netCDF4.Dataset(output) as file:
            return result.stdout, list(file["time"][:])

    told, times = forecast("flipped", [0], lat=(-30, 0, 30))
    assert ("ascends, and that of the train data descends" in told, times) == (True, None)
    told, times = forecast("swapped", [0], levels=(850, 500))
    assert ("is t[850], where the model has t[500]" in told, times) == (True, None)
    told, times = forecast("one", [1], "--allow-changed-data", lat=(-30, 0, 30), per_hour=60)
    assert ("ascends" in told, times) == (True, [420])
    told, times = forecast("daily", [0, 24], units="degC", lat=(2, 1, 0))
    assert ("'degC' and not 'K'" in told, "spacing of 1," in told, times) == (True, True, [6, 30])
    told, times = forecast("gap", [0, 6, 24, 30])
    assert ("warning" in told, times) == (False, [6, 12, 30, 36])


def test_a_forecast_does_not_depend_on_how_its_input_is_named_or_typed(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (2, 4, 2, 2))

    def stored(names, kind):
        with h5py.File(tmp_path / f"{names}.h5", "w") as file:
            file[names[0]], file[names[1]] = values.astype(kind)
        return tmp_path / f"{names}.h5", "--data-axes", "tyx", "--variables", *names

    flags = "--task dense --lead-time 1 --split 1,1 --target-variables b --data-path".split()
    train(tmp_path, *flags, *stored("ab", "u1"))
    predict(tmp_path, "--output", tmp_path / "same.h5", "--input", *stored("ab", "u1"))
    predict(tmp_path, "--output", tmp_path / "other.h5", "--input", *stored("cd", "i2"))
    with h5py.File(tmp_path / "same.h5") as same, h5py.File(tmp_path / "other.h5") as other:
        assert np.isfinite(same["b"][:]).all()
        assert np.array_equal(same["b"][:], other["d"][:])
