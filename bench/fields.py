"""Forecasts of a series of volumes in real files: two sequence ranks beside one, the bytes that
each reads, the memory on a larger file, and the readers beside Python's.

The programs come from $VITPAR_BUILD_DIR/bin (default: build/bin).
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import netCDF4
import nibabel
import numpy as np
from numpy.typing import NDArray

from cases import TRAINING_FLAGS, VIT_3D
from contenders import (
    TIMEOUT_SECONDS,
    BenchmarkError,
    Vitpar,
    output_of,
    positive,
    program_path,
)

Array = NDArray[np.float32]

RECORDS = 6
# So small a model that its memory hides nothing of the loader's.
SMALL_MODEL = "--num-layers 1 --hidden-size 16 --num-attention-heads 2 --patch-dim 16"
FORMATS = {"HDF5": ".h5", "NetCDF": ".nc", "NIfTI": ".nii", "NumPy": ".npy"}


def noise(*shape: int) -> Array:
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def write(path: Path, array: Array, **netcdf: Any) -> Path:
    """With `netcdf` options, such as a compression, the values are packed into 16 bits."""
    if path.suffix == ".h5":
        with h5py.File(path, "w") as hdf5:
            hdf5["field"] = array
    elif path.suffix == ".nc":
        with netCDF4.Dataset(path, "w") as file:
            axes = [file.createDimension(f"axis{i}", size) for i, size in enumerate(array.shape)]
            field = file.createVariable("field", "i2" if netcdf else "f4", axes, **netcdf)
            if netcdf:
                field.setncatts({"scale_factor": 1e-3, "add_offset": 0.5})
            field[:] = array
    elif path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(array.T, np.eye(4)), path)
    else:
        np.save(path, array)
    return path


def write_series(path: Path, records: int, side: int) -> Path:
    volume = noise(side, side, side)
    return write(path, np.stack([np.roll(volume, step, 2) for step in range(records)]))


def flags_for(path: Path, model: str, side: int) -> list[str]:
    flags = f"""{TRAINING_FLAGS} {VIT_3D} {model} --img-d {side} --img-h {side} --img-w {side}
        --task dense --lead-time 1 --data-axes tzyx --split 1 --global-batch-size 1
        --device cpu --threads 1"""
    return [*flags.split(), "--data-path", str(path)]


def print_speed(folder: Path, args: argparse.Namespace) -> None:
    flags = flags_for(write_series(folder / "series.h5", RECORDS, args.side), "", args.side)
    layouts = {
        "one rank": Vitpar("vit", flags, warmup=1),
        "Ulysses 2": Vitpar("vit", [*flags, "--nproc=2", "--ulysses-size=2"], warmup=1),
        "ring 2": Vitpar("vit", [*flags, "--nproc=2", "--ring-size=2"], warmup=1),
    }
    for index in range(args.rounds):
        print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
        for trainer in layouts.values():
            trainer.take_turn(2)
    print("| layout | best step, s | speed | median step, s | waits for data |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, trainer in layouts.items():
        speed = layouts["one rank"].best_seconds / trainer.best_seconds
        print(
            f"| {name} | {trainer.best_seconds:.3f} | **{speed:.2f}x** "
            f"| {trainer.step_seconds:.3f} | {trainer.waiting_share:.2%} |"
        )


def bytes_read(flags: list[str], ranks: int) -> NDArray[np.int64]:
    """Each rank's, by the kernel's count. They start as under torchrun, so that they are known."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks}
    command = [str(program_path("vit")), *flags, f"--ulysses-size={ranks}"]
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            own = {**job, "RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": ranks}
            env = {**os.environ, **{name: str(value) for name, value in own.items()}}
            process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        counts = []
        for process in processes:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # which leaves its count
            counts.append(int(Path(f"/proc/{process.pid}/io").read_text().split()[1]))
            if process.wait(TIMEOUT_SECONDS) != 0:
                raise BenchmarkError(f"{command[0]} ended with status {process.returncode}")
    return np.array(counts)


def print_bytes(folder: Path, args: argparse.Namespace) -> None:
    print("| format | one rank, MiB a sample | rank 0 of 2 | rank 1 of 2 |")
    print("| --- | ---: | ---: | ---: |")
    for name in args.formats:
        path = write_series(folder / f"series{FORMATS[name]}", RECORDS, args.side)
        flags = flags_for(path, SMALL_MODEL, args.side)
        # The difference of two runs leaves out all that is read at the start.
        (alone,), shared = (
            bytes_read([*flags, "--train-iters=30"], ranks)
            - bytes_read([*flags, "--train-iters=10"], ranks)
            for ranks in (1, 2)
        )
        shares = " | ".join(f"**{count / alone:.3f}**" for count in shared)
        print(f"| {name} | {alone / 20 / 2**20:.2f} | {shares} |")


def print_memory(folder: Path, args: argparse.Namespace) -> None:
    print("| format | file, MiB | peak, MiB | larger file, MiB | peak, MiB | ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in args.formats:
        cells = []
        for records in (RECORDS, 10 * RECORDS):
            path = write_series(folder / f"series{FORMATS[name]}", records, args.side)
            trainer = Vitpar("vit", flags_for(path, SMALL_MODEL, args.side), warmup=0)
            trainer.take_turn(10 * RECORDS)  # an epoch of the larger file
            cells += [path.stat().st_size, trainer.peak_memory_bytes]
            path.unlink()
        sizes = " | ".join(f"{size / 2**20:,.0f}" for size in cells)
        print(f"| {name} | {sizes} | **{cells[3] / cells[1]:.2f}** |")


def python_seconds(field: Any, finish: Callable[[Any], Array]) -> float:
    finish(field[0])  # to warm up
    start = time.process_time()
    for record in range(1, len(field)):
        finish(field[record])
    return time.process_time() - start


def print_readers(folder: Path, args: argparse.Namespace) -> None:
    """Both sides give fp32 in the data's units, channels last, with NaN for a missing value."""
    program = program_path("vit").parents[1] / "bench/read_fields"

    def print_row(title: str, path: Path, axes: str, field: Any, finish: Any) -> None:
        rounds = [
            (float(output_of(program, path, axes)), python_seconds(field, finish))
            for _ in range(args.rounds)
        ]
        ours, theirs = (median(column) for column in zip(*rounds, strict=True))
        values = np.prod(field.shape[1:]) * (len(field) - 1) / 1e6
        rates = f"{values / ours:,.0f} | {values / theirs:,.0f}"
        print(f"| {title} | {rates} | **{theirs / ours:.2f}x** |")

    def finite(values: Array) -> Array:
        values[np.isinf(values)] = np.nan
        return values

    print("| file | vitpar, million values/s | h5py or netCDF4 | vitpar's speed |")
    print("| --- | ---: | ---: | ---: |")
    height, width = 3 * args.side, 6 * args.side
    with h5py.File(path := write_series(folder / "volumes.h5", 20, args.side)) as file:
        print_row("HDF5, fp32 volumes", path, "tzyx", file["field"], finite)
    with h5py.File(path := write(folder / "maps.h5", noise(20, 8, height, width))) as file:
        print_row(
            "HDF5, fp32 maps of 8 channels, stored first",
            path,
            "tcyx",
            file["field"],
            lambda values: finite(np.moveaxis(values, 0, -1).copy()),
        )
    for title, compression in ("packed", None), ("packed and deflated", "zlib"):
        storage = {"compression": compression, "chunksizes": (1, height, width)}
        path = write(folder / "maps.nc", noise(60, height, width), **storage)
        with netCDF4.Dataset(path) as maps:
            maps["field"].set_var_chunk_cache(size=0)  # or later rounds would inflate nothing
            print_row(
                f"NetCDF, {title} int16 maps",
                path,
                "tyx",
                maps["field"],
                lambda values: values.astype(np.float32).filled(np.nan),
            )


TABLES = {
    "speed": print_speed,
    "bytes": print_bytes,
    "memory": print_memory,
    "readers": print_readers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="default: all")
    parser.add_argument(
        "--formats", nargs="+", choices=FORMATS, default=FORMATS, help="default: all"
    )
    parser.add_argument(
        "--side", type=positive, default=128, help="of a volume; default: %(default)s"
    )
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    args = parser.parse_args()
    try:
        for name in args.tables:
            with tempfile.TemporaryDirectory() as folder:
                TABLES[name](Path(folder), args)
            print(flush=True)
    except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
