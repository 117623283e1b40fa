"""fields::Source and fields::Writer against netCDF4, h5py, nibabel and NumPy."""

import gzip
import json
import struct
import subprocess
from pathlib import Path

import h5py
import iris_sample_data
import netCDF4
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from programs import built

IRIS = Path(iris_sample_data.path)
OSTIA = IRIS / "ostia_monthly.nc"
NEMO = sorted(IRIS.glob("NEMO/*.nc"))
HOURS = {"units": "hours since 2000-01-01"}


class Jobs:
    """One field_jobs process, which serves every test."""

    def __init__(self, process, folder):
        self.process, self.values = process, folder / "values"

    def ask(self, paths, **job):
        job["paths"] = paths if isinstance(paths, list) else [paths]
        print(json.dumps(job, default=str), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "failure" not in answer, answer
        return answer

    def read(self, paths, **job):
        """Returns the answer, with all records as `values`: [records, the box..., channels]."""
        answer = self.ask(paths, values=self.values, **job)
        assert "error" not in answer, answer["error"]
        answer["values"] = np.fromfile(self.values)
        if len({tuple(shape) for shape in answer["shapes"]}) == 1:
            answer["values"] = answer["values"].reshape(-1, *answer["shapes"][0])
        return answer

    def refuses(self, paths, *words, **job):
        error = self.ask(paths, **job).get("error", "no error")
        assert all(str(word) in error for word in words), error

    def writing(self, path, values, records, **options):
        np.asarray(values, float).tofile(self.values)
        options.update(path=path, values=self.values, shape=np.shape(values), records=records)
        return options

    def write(self, paths, path, values, records, source=None, **options):
        job = self.writing(path, values, records, **options)
        answer = self.ask(paths, write=job, **(source or {}))
        assert "error" not in answer, answer["error"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field_jobs")
    # Far fewer descriptors than one of the tests has files.
    command = ["sh", "-c", 'ulimit -n 64 && exec "$0"', built("test/field_jobs")]
    pipe = subprocess.PIPE
    with (
        (folder / "printed").open("w") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
    ):
        yield Jobs(process, folder)
    assert (process.returncode, (folder / "printed").read_text()) == (0, "")


def numbers(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def save_netcdf(path, kind="NETCDF4", **variables):
    """Each variable is (its axes' names, its stored values[, its attributes])."""
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, (axes, values, *rest) in variables.items():
            values, attributes = np.asarray(values), dict(*rest)
            for axis, size in zip(axes.split(), values.shape, strict=True):
                if axis not in file.dimensions:
                    file.createDimension(axis, None if axis == "time" else size)
            fill = attributes.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, axes.split(), fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attributes)
            variable[:] = values
    return path


def save_hdf5(path, options=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **(options or {}))
    return path


def save_npy(path, values):
    np.save(path, values)
    return path


def save_nifti(path, values, affine=None, header=None):
    nibabel.Nifti1Image(values, affine, header, dtype=values.dtype).to_filename(path)
    return path


def unmasked(path, name):
    with netCDF4.Dataset(path) as file:
        return np.ma.filled(file[name][:].astype(float), np.nan)


@pytest.mark.parametrize(
    ("file", "name", "order"),
    [
        ("ostia_monthly.nc", "surface_temperature", "tyx"),
        ("hybrid_height.nc", "air_potential_temperature", "cyx"),
        ("rotated_pole.nc", "air_pressure_at_sea_level", "yx"),
        ("toa_brightness_stereographic.nc", "data", "yx"),
        ("orca2_votemper.nc", "votemper", "yx"),
    ],
)
def test_published_files_need_no_flags(jobs, file, name, order):
    answer = jobs.read(IRIS / file)
    expected = np.einsum(
        f"{order}->{order.lstrip('c')}{'c' * ('c' in order)}", unmasked(IRIS / file, name)
    )
    assert answer["variables"] == [name]
    assert_array_equal(answer["values"].squeeze(), expected)


def test_a_region_and_the_coordinates(jobs):
    answer = jobs.read(OSTIA, box=[[3, 9], [100, 140]])
    expected = unmasked(OSTIA, "surface_temperature")[:, 3:9, 100:140, None]
    assert_array_equal(answer["values"], expected)
    assert answer["bytes_read"] == 4 * expected.size
    assert_array_equal(answer["latitudes"], unmasked(OSTIA, "latitude"))
    assert_array_equal(answer["times"], unmasked(OSTIA, "time"))
    jobs.refuses(OSTIA, "[3, 19)", "[18, 432]", box=[[3, 19], [0, 1]], values=jobs.values)


@pytest.mark.parametrize(
    ("dtype", "special", "attributes"),
    [
        ("i2", -5, {"scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -5}),
        ("i2", -32767, {}),
        ("f4", netCDF4.default_fillvals["f4"], {}),
        ("f4", 200, {"missing_value": np.float32([7, 200])}),
        ("f8", -1, {"valid_min": 10.0, "valid_max": 90.0}),
        ("i4", 2**24 + 1, {"valid_range": np.int32([5, 2**25])}),
        ("i1", -56, {"_Unsigned": "true"}),
        ("i2", -2, {"_Unsigned": "true", "_FillValue": -2, "scale_factor": 2.0}),
    ],
)
def test_packed_and_missing_values(jobs, tmp_path, dtype, special, attributes):
    stored = numbers(2, 5, 6, dtype=dtype)
    stored[1, 2, 3] = special
    path = save_netcdf(tmp_path / "a.nc", "NETCDF3_CLASSIC", v=("time y x", stored, attributes))
    answer = jobs.read(path)
    assert_allclose(answer["values"][..., 0], unmasked(path, "v"), rtol=2**-24)
    assert answer["item_bytes"] == (8 if dtype in ("i4", "f8") else 4)
    assert answer["holds_bytes"] == (dtype == "i1")


@pytest.mark.parametrize(
    ("special", "attributes"),
    [
        (np.inf, {}),
        (-np.inf, {}),
        (np.nan, {}),
        (-999, {"_FillValue": np.float32(-999)}),
        (0.5, {"missing_value": np.float32(0.5)}),
        (-1, {"valid_min": np.float32(0)}),
        (100, {"valid_max": np.float32(99), "scale_factor": np.float32(2)}),
    ],
)
def test_one_missing_value_is_found_anywhere_in_a_large_record(jobs, tmp_path, special, attributes):
    stored = numbers(3, 90, 101)
    expected = stored * attributes.get("scale_factor", 1)
    for place in (0, 0, 0), (1, -1, -1):
        stored[place], expected[place] = special, np.nan
    path = save_netcdf(tmp_path / "a.nc", v=("time y x", stored, attributes))
    assert_array_equal(jobs.read(path)["values"][..., 0], expected)


def test_attributes_that_break_the_conventions(jobs, tmp_path):
    ncep = {"scale_factor": 0.1, "add_offset": 200.0, "valid_range": np.float32([190, 210])}
    path = save_netcdf(
        tmp_path / "a.nc",
        a=("y x", np.float32([[1e20, np.inf, 3]]), {"missing_value": 1e20}),
        b=("y x", np.int16([[-101, 100, 0]]), ncep),
    )
    values = jobs.read(path, variables=["a", "b"])["values"]
    assert_array_equal(values[0, 0].T, [[np.nan, np.nan, 3], [np.nan, 210, 200]])


def test_a_valid_range_marks_bytes_as_unsigned(jobs, tmp_path):
    stored = np.uint8([[10, 150, 250, 255]]).view("i1")
    path = save_netcdf(
        tmp_path / "a.nc", "NETCDF3_CLASSIC", a=("y x", stored, {"valid_range": np.int16([0, 254])})
    )
    assert_array_equal(jobs.read(path)["values"].ravel(), [10, 150, 250, np.nan])


def weather(path, hours=(0, 6, 12), time=HOURS, lat=(60, 30, 0, -30), level=(500, 850), units="K"):
    size = len(hours)
    return save_netcdf(
        path,
        time=("time", np.float64(hours), time),
        level=("level", np.int32(level), {"units": "hPa"}),
        lat=("lat", np.float32(lat), {"units": "degrees_north", "bounds": "lat_edges"}),
        lat_edges=("lat nv", np.float32(lat)[:, None] + [15, -15]),
        t2m=("time lat lon", numbers(size, 4, 5, dtype="i2"), {"units": units, "add_offset": 1.0}),
        z=("time level lon lat", numbers(size, 2, 5, 4), {"units": "m"}),
        land=("lat lon", numbers(4, 5, dtype="u1")),
        other=("time y x", numbers(size, 2, 2)),
    )


def test_variables_and_levels_become_channels(jobs, tmp_path):
    path = weather(tmp_path / "a.nc")
    answer = jobs.read(path, variables=["land", "z", "t2m"], box=[[1, 3], [2, 5]])
    land, z, t2m = (unmasked(path, name) for name in answer["variables"])
    expected = np.stack([[land] * 3, *z.transpose(1, 0, 3, 2), t2m], -1)
    assert answer["channels"] == ["land", "z[500]", "z[850]", "t2m"]
    assert_array_equal(answer["values"], expected[:, 1:3, 2:5])
    volume = jobs.read(path, variables=["z"], axes="tzxy")["values"]
    assert_array_equal(volume[..., 0], z.swapaxes(2, 3))
    jobs.refuses(path, path, "4 variables", "--variables", "z: time 3 x level 2 x lon 5 x lat 4")
    jobs.refuses(path, path, "'u10'", "t2m: time 3 x lat 4 x lon 5, int16", variables=["u10"])
    jobs.refuses(path, path, "differ in their grid", "y 2 x x 2", variables=["t2m", "other"])
    jobs.refuses(path, "--data-axes tyx has 3 letters", "4 axes", variables=["z"], axes="tyx")
    jobs.refuses(path, "only c may be repeated", variables=["z"], axes="ttyx")


@pytest.mark.parametrize(
    ("calendar", "first", "second"),
    [
        ("standard", "hours since 1-1-1 00:00:0.0", "days since 2000-03-01T06:30:00Z"),
        ("proleptic_gregorian", "hours since 1500-01-01", "seconds since 2001-2-3 4:05 -06:00"),
        ("noleap", "days since 1850-01-01", "minutes since 2000-03-01 12:00:00 UTC"),
        ("360_day", "days since 1850-02-30", "hours since 2000-12-01"),
        ("360_day", "days since 1850-02-30", "months since 2000-12-01"),
        ("standard", "seconds since 2020-01-01 00:00:00 0:00", "ms since 2020-01-02"),
    ],
)
def test_files_follow_their_times(jobs, tmp_path, calendar, first, second):
    late = weather(tmp_path / "a.nc", (1, 2), {"units": second, "calendar": calendar})
    early = weather(tmp_path / "b.nc", time={"units": first, "calendar": calendar})
    answer = jobs.read([late, early], variables=["t2m"])
    later = netCDF4.date2num(netCDF4.num2date([1, 2], second, calendar), first, calendar)
    assert_allclose(answer["times"], [0, 6, 12, *later], rtol=1e-14)
    expected = np.concatenate([unmasked(early, "t2m"), unmasked(late, "t2m")])
    assert_array_equal(answer["values"][..., 0], expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hours": (12, 18)}, "overlap"),
        ({"hours": (18, 18)}, "time[1] is 18 after 18"),
        ({"lat": (-30, 0, 30, 60)}, "coordinates along y"),
        ({"level": (500, 700)}, "z[850] and z[700]"),
        ({"units": "degC"}, "'K' and 'degC'"),
        ({"time": {**HOURS, "calendar": "noleap"}}, "noleap calendar"),
    ],
)
def test_files_must_agree(jobs, tmp_path, change, words):
    paths = [weather(tmp_path / "a.nc"), weather(tmp_path / "b.nc", **{"hours": (18,), **change})]
    jobs.refuses(paths, paths[1], words, variables=["t2m", "z"])


def test_more_files_than_descriptors(jobs, tmp_path):
    fields = [numbers(3, 2 + index) for index in range(80)]
    paths = [save_hdf5(tmp_path / f"{i}.h5", **{"in/t": field}) for i, field in enumerate(fields)]
    assert_array_equal(jobs.read(paths)["values"], np.concatenate(fields, None))


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">i2", "u4", ">u8", "f2", ">f2", ">f4", "f8"])
def test_types_and_orders(jobs, tmp_path, dtype):
    stored = numbers(3, 5, 6, 2, dtype=dtype)
    stored[1, 2, 3, 1] = 2**63 if dtype == ">u8" else 0
    for path in (
        save_npy(tmp_path / "c.npy", stored),
        save_npy(tmp_path / "f.npy", np.asfortranarray(stored)),
        save_hdf5(tmp_path / "a.h5", {"compression": "gzip"}, a=stored),
    ):
        answer = jobs.read(path, box=[[1, 4], [2, 5]])
        assert_array_equal(answer["values"], stored[:, 1:4, 2:5].astype(float))
        assert answer["holds_bytes"] == (dtype == "u1")


@pytest.mark.parametrize("order", "CF")
def test_regions_with_wide_and_narrow_gaps(jobs, tmp_path, order):
    stored = np.arange(2 * 3 * 300 * 1100, dtype="f4").reshape(2, 3, 300, 1100)
    path = save_npy(tmp_path / "a.npy", np.asarray(stored, order=order))
    for box in (
        ([1, 3], [5, 9], [7, 20]),
        ([0, 3], [1, 300], [1, 1099]),
        ([1, 3], [2, 3], [0, 1100]),
    ):
        values = jobs.read(path, axes="tzyx", box=box)["values"]
        assert np.array_equal(values[..., 0], stored[:, *(slice(*span) for span in box)])
    jobs.refuses(path, path, "2 x 3 x 300 x 1100, float32", "ambiguous", "--data-axes")


def test_vectors(jobs, tmp_path):
    stored = numbers(6, 4)
    path = save_hdf5(tmp_path / "a.h5", full=numbers(6, 3, 3), params=stored, mass=stored[:, 0])
    answer = jobs.read(path, vectors=True, variables=["mass", "params"])
    assert_array_equal(answer["values"], stored[:, [0, 0, 1, 2, 3]])
    assert_array_equal(
        jobs.read(save_npy(tmp_path / "a.npy", stored), vectors=True)["values"], stored
    )
    jobs.refuses(path, "full: 6 x 3 x 3", "--data-axes", vectors=True, variables=["full"])
    source, channels = {"variables": ["full"]}, list("0123")
    jobs.write(
        path, tmp_path / "b.h5", stored[2:5], [2, 5], source, vectors=True, channels=channels
    )
    with h5py.File(tmp_path / "b.h5") as file:
        assert_array_equal(file["prediction"], stored[2:5])


def test_hdf5_with_scales(jobs, tmp_path):
    stored = numbers(4, 2, 3, 20)
    path = save_hdf5(tmp_path / "a.h5", fields=stored, lat=[10.0, 0, -10], time=[0, 6, 12, 18])
    jobs.refuses(path, "ambiguous", "tcyx")
    assert jobs.read(path, axes="tcyx")["latitudes"] == [10, 0, -10]
    with h5py.File(path, "a") as file:
        file["channel"], file["lon"] = ["u10", "t2m"], np.arange(20.0)
        file["fields"].attrs.update(units="K", scale_factor=2.0)
        for axis, name in zip(file["fields"].dims, ["time", "channel", "lat", "lon"], strict=True):
            file[name].make_scale()
            axis.attach_scale(file[name])
    answer = jobs.read(path)
    assert answer["channels"] == ["fields[u10]", "fields[t2m]"]
    assert_array_equal(answer["values"], 2 * stored.transpose(0, 2, 3, 1))
    jobs.write(path, tmp_path / "b.h5", answer["values"][2:], [2, 4], leads=[1])
    with h5py.File(tmp_path / "b.h5") as file:
        fields = file["fields"]
        assert_array_equal(fields, 2 * stored[2:])
        assert (fields.attrs["units"], "scale_factor" in fields.attrs) == ("K", False)
        scales = [axis[0][:].tolist() for axis in fields.dims]
        assert scales == [[18, 24], [b"u10", b"t2m"], [10, 0, -10], list(range(20))]


def test_hdf5_that_needs_other_files(jobs, tmp_path):
    stored = numbers(2, 3, 4)
    layout = h5py.VirtualLayout(stored.shape, "f4")
    layout[:] = h5py.VirtualSource("part.h5", "a", stored.shape)
    with h5py.File(path := tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("a", layout)
    jobs.refuses(path, path, "part.h5, which is missing")
    save_hdf5(tmp_path / "part.h5", other=stored)
    jobs.refuses(path, path, "from a in part.h5, which is missing")
    save_hdf5(tmp_path / "part.h5", a=stored)
    assert_array_equal(jobs.read(path)["values"][..., 0], stored)
    jobs.refuses(save_hdf5(tmp_path / "b.h5", {"compression": "lzf"}, a=stored), "lzf", "gzip")


@pytest.mark.parametrize(("ending", "order"), [(".nii", ">"), (".nii.gz", "<")])
def test_nifti(jobs, tmp_path, ending, order):
    affine = np.array([[0, -2, 0, 9], [1.5, 0, 0, -7], [0, 0, 3, 4], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(
        numbers(6, 5, 4, 2) / 7, affine, nibabel.Nifti1Header(endianness=order)
    )
    image.set_qform(affine, 1)
    image.set_data_dtype("i2")  # with a slope and an intercept
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    image.to_filename(path := tmp_path / f"a{ending}")
    expected = nibabel.load(path).get_fdata().transpose(2, 1, 0, 3)
    values = jobs.read(path, box=[[1, 3], [0, 5], [2, 6]])["values"]
    assert_allclose(values[0], expected[1:3, :, 2:], rtol=2**-24)
    for name, values in ("floats", numbers(1, 4, 5, 6, 3)), ("classes", numbers(1, 4, 5, 6, 1)):
        out, channels = tmp_path / f"{name}{ending}", list("012"[: values.shape[-1]])
        jobs.write(path, out, values, [0, 1], channels=channels, classes=name == "classes")
        written = nibabel.load(out)
        assert_array_equal(written.dataobj, values[0].transpose(2, 1, 0, 3).squeeze())
        assert written.get_data_dtype() == ("i4" if name == "classes" else "f4")
        assert_array_equal(written.get_sform(coded=True)[0], affine)
        assert_array_equal(written.get_qform(coded=True)[0], image.get_qform())
    job = jobs.writing(tmp_path / f"two{ending}", values, [0, 2])
    jobs.refuses([path, path], "geometry of one file", write=job)


def test_a_flipped_grid_is_noticed(jobs, tmp_path):
    path, flipped = weather(tmp_path / "a.nc"), weather(tmp_path / "b.nc", lat=(-30, 0, 30, 60))
    # A second and a third reader of a file with strings crash libhdf5, unless they share its id.
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("expver", str, "time")[:] = np.array(["0001"] * 3, object)
    assert jobs.ask(path, variables=["t2m"], beside=[path, path, flipped])["differences"] == [
        "",
        "",
        f"the axis y runs from (60) to (-30) in {path}, and from (-30) to (60) in {flipped}",
    ]
    paths = [
        save_nifti(tmp_path / f"{step}.nii", numbers(3, 4, 5), np.diag([step, 1, 1, 1]))
        for step in (2, 2.001, -2)
    ]
    same, other = jobs.ask(paths[0], beside=paths[1:])["differences"]
    assert (same, "axis x runs from (0, 0, 0) to (4, 0, 0)" in other) == ("", True)


def test_every_cut_file_is_refused(jobs, tmp_path):
    stored = numbers(3, 5, 8, dtype="i2")
    paths = [
        save_netcdf(tmp_path / f"{kind}{len(more)}.nc", kind, v=(axes, stored), **more)
        for kind in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4")
        for axes, more in [("t y x", {}), ("time y x", {"time": ("time", [1.0, 2, 3])})]
    ]
    paths += [save_nifti(tmp_path / name, stored) for name in ("a.nii", "a.nii.gz")]
    paths += [save_hdf5(tmp_path / "a.h5", v=stored), save_npy(tmp_path / "a.npy", stored)]
    for path in paths:
        whole = path.read_bytes()
        assert jobs.read(path)["values"].sum() == stored.sum()
        for size in 0, 30, len(whole) // 2, len(whole) - 9, len(whole) - 1:
            path.write_bytes(whole[:size])
            jobs.refuses(path, path)


def test_false_sizes_and_damaged_values(jobs, tmp_path):
    plain = save_nifti(tmp_path / "a.nii", numbers(3, 4, 5)).read_bytes()
    (path := tmp_path / "a.nii.gz").write_bytes(
        gzip.compress(plain[:400]) + gzip.compress(plain[400:])
    )
    assert_array_equal(jobs.read(path)["values"][0, ..., 0], numbers(3, 4, 5).T)
    path.write_bytes(gzip.compress(plain[:42] + struct.pack("<3h", *[30000] * 3) + plain[48:]))
    jobs.refuses(path, path, "z 30000 x y 30000 x x 30000")
    packed = gzip.compress(plain, 0)
    path.write_bytes(packed[:-20] + b"\x01" + packed[-19:])
    jobs.refuses(path, path, values=jobs.values)
    path = save_netcdf(tmp_path / "a.nc", "NETCDF3_CLASSIC", v=("time y x", numbers(2, 3, 4)))
    path.write_bytes(b"CDF\x01\x7f" + path.read_bytes()[5:])
    jobs.refuses(path, path, "v: time 2130706434 x y 3 x x 4")
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (2**20, 2**20), "f4", chunks=(8, 8))
    jobs.refuses(path, path, "never filled")


@pytest.mark.parametrize("leads", [[], [1], [1, 2, 3]])
def test_netcdf_predictions_keep_their_coordinates(jobs, tmp_path, leads):
    values = numbers(2, max(len(leads), 1), 18, 432, 1)
    values[0, 0, 3, 4] = np.nan
    jobs.write(OSTIA, out := tmp_path / "a.nc", np.concatenate(values), [50, 52], leads=leads)
    assert_array_equal(unmasked(out, "surface_temperature"), values.squeeze())
    times = unmasked(OSTIA, "time")
    times = np.append(times, times[-1] + np.diff(times).mean())
    with netCDF4.Dataset(out) as file, netCDF4.Dataset(OSTIA) as source:
        field = file["surface_temperature"]
        assert (field.units, file["time"].units) == ("K", source["time"].units)
        assert set(field.coordinates.split()) <= set(file.variables)
        for name in "latitude", "longitude", field.grid_mapping:
            assert file[name].__dict__ == source[name].__dict__
        assert_array_equal(file["latitude"][:], source["latitude"][:])
        if len(leads) < 2:
            rows = slice(50 + len(leads), 52 + len(leads))
            assert_array_equal(file["time"][:], times[rows])
            assert_array_equal(file[file["time"].bounds][:], source["time_bnds"][rows])
        else:
            assert field.dimensions == ("time", "step", "latitude", "longitude")
            assert_allclose(file["valid_time"][:], [times[51:54], times[52:55]], rtol=1e-14)
        if leads:
            start, end = (
                ("time", "valid_time") if leads[1:] else ("forecast_reference_time", "time")
            )
            assert_array_equal(file[start][:], times[50:52])
            assert_array_equal(file["forecast_period"][:], (file[end][:].T - times[50:52]).T)


def test_predictions_for_a_curved_grid_in_several_files(jobs, tmp_path):
    values = numbers(2, 330, 360, 1)
    values[1, 2, 3] = np.nan
    jobs.write(NEMO[::-1], out := tmp_path / "a.nc", values, [1, 3], channels=["ice"], classes=True)
    assert_array_equal(unmasked(out, "ice"), values[..., 0])
    assert_array_equal(unmasked(out, "bounds_lat"), unmasked(NEMO[0], "bounds_lat"))
    times = [unmasked(path, "time_centered")[0] for path in NEMO[1:]]
    assert jobs.read(out)["times"] == times
    with netCDF4.Dataset(out) as file:
        assert file["ice"].dtype == "i4"
        assert set(file["ice"].ncattrs()) == {"_FillValue", "coordinates"}


def test_channels_become_variables_again(jobs, tmp_path):
    path, source = weather(tmp_path / "a.nc"), {"variables": ["t2m", "z"]}
    values = numbers(3, 4, 5, 5)
    channels = ["z[500]", "z[850]", "t2m", "rain[low]", "rain[high]"]
    jobs.write(path, out := tmp_path / "b.nc", values, [0, 3], source, channels=channels)
    answer = jobs.read(out, variables=["z", "t2m", "rain"])
    assert answer["channels"] == channels
    assert_array_equal(answer["values"], values)
    assert_array_equal(unmasked(out, "z"), values[..., :2].transpose(0, 3, 2, 1))
    assert_array_equal(unmasked(out, "lat_edges"), unmasked(path, "lat_edges"))


def test_a_prediction_is_whole_and_replaces_nothing(jobs, tmp_path):
    path, out = save_npy(tmp_path / "a.npy", numbers(4, 3, 5, 2)), tmp_path / "b.npy"
    values = numbers(4, 3, 5, 2) + 0.5
    jobs.refuses(path, "only 3 of its 4", write=jobs.writing(out, values[:3], [0, 4]))
    jobs.refuses(path, "must end with .npy", write=jobs.writing(tmp_path / "b.nc", values, [0, 4]))
    assert list(tmp_path.iterdir()) == [path]
    jobs.write(path, out, values, [1, 3], leads=[1, 2])
    jobs.refuses(path, out, "exists already", write=jobs.writing(out, values, [0, 4]))
    assert_array_equal(np.load(out), values.reshape(2, 2, 3, 5, 2))
    out.unlink()
    with pytest.raises(AssertionError, match="File exists"):
        jobs.write(path, out, values, [0, 4], taken_meanwhile=True)
    assert (out.read_text(), sorted(tmp_path.iterdir())) == ("taken", [path, out])
