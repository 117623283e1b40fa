"""`vitpar schedule` beside the zero-bubble authors' schedulers, and as PyTorch reads it."""

import csv
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from programs import built, run

KINDS = "gpipe 1f1b interleaved zb-h1 zb-h2 zb-1p zb-2p zb-v v-half v-min"
FLAGS = {
    "schedule": "--kind",
    "p": "--stages",
    "m": "--microbatches",
    "f": "--time-f",
    "b": "--time-b",
    "w": "--time-w",
    "comm": "--comm",
    "mem_f": "--mem-f",
    "mem_b": "--mem-b",
    "mem_w": "--mem-w",
    "mem_limit": "--mem-limit",
}


def figures(*flags):
    text = run(built("bin/vitpar"), "schedule", *flags).stdout
    return {name: float(value) for name, value in re.findall(r"^([a-z ]+?)  +(\S+)$", text, re.M)}


def reference_rows(kind):
    folder = os.environ.get("VITPAR_TEST_DATA")
    if not folder or not (path := Path(folder, "pipeline-reference.csv")).exists():
        pytest.skip("needs pipeline-reference.csv in the folder that VITPAR_TEST_DATA names")
    return [row for row in csv.DictReader(path.read_text().splitlines()) if row["schedule"] == kind]


@pytest.mark.parametrize("kind", ["1f1b", "zb-1p", "zb-2p", "zb-v"])
def test_makespans_match_or_beat_the_reference(kind, capsys):
    rows = reference_rows(kind)
    assert len(rows) == 34
    results = [figures(*(f"{flag}={row[key]}" for key, flag in FLAGS.items())) for row in rows]
    with capsys.disabled():
        columns = ["makespan", "reference", "lower bound", "span", "reference"]
        print(f"\n{kind:>5}   m", *(f"{name:>12}" for name in columns))
        for row, ours in zip(rows, results, strict=True):
            cells = [ours["makespan"], row["makespan"], row["lower_bound"] or "nan"]
            cells += [ours["span"], row["span"]]
            print(f"{row['p']:>5} {row['m']:>3}", *(f"{float(cell):12.1f}" for cell in cells))

    wins = 0
    for row, ours in zip(rows, results, strict=True):
        assert ours["peak memory"] <= float(row["mem_limit"]), row
        assert ours["makespan"] <= float(row["makespan"]), row
        wins += ours["makespan"] < float(row["makespan"])
        if kind == "1f1b":
            assert ours["makespan"] == float(row["makespan"]), row
            assert ours["span"] == float(row["span"]), row
        else:
            bound = float(row["lower_bound"])
            assert bound <= ours["makespan"] <= bound * (1.01 if kind == "zb-v" else 1), row
    assert kind != "zb-v" or wins >= 24


@pytest.mark.parametrize("kind", KINDS.split())
def test_pytorch_accepts_the_csv_and_the_svg_is_xml(kind, tmp_path):
    schedules = pytest.importorskip("torch.distributed.pipelining.schedules")
    ranks, microbatches = 3, 7
    table, picture = tmp_path / "schedule.csv", tmp_path / "schedule.svg"
    counts = ["--stages", ranks, "--microbatches", microbatches]
    figures("--kind", kind, *counts, "--csv", table, "--svg", picture)
    assert ElementTree.parse(picture).getroot().tag == "{http://www.w3.org/2000/svg}svg"

    rows = list(csv.reader(table.read_text().splitlines()))
    actions = {r: [schedules._Action.from_str(cell) for cell in row] for r, row in enumerate(rows)}
    assert [[str(action) for action in row] for row in actions.values()] == rows
    stages = 1 + max(action.stage_index for action in actions[0] + actions[ranks - 1])
    rank_of_stage = schedules._validate_schedule(actions, ranks, stages, microbatches)
    # Raises if PyTorch finds no order for the sends and receives.
    schedules._add_send_recv(actions, rank_of_stage.__getitem__, stages)


def test_a_wrong_value_ends_with_status_2():
    flags = ["--kind", "zb-v", "--stages", 4, "--microbatches", 8, "--comm", "nan"]
    result = run(built("bin/vitpar"), "schedule", *flags, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
