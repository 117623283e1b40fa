"""The dense GPT scripts of Megatron-LM's examples/, and all of its flags."""

import json
import re

from dry_runs import dry_runs, fault_of, missing_features, read_rows
from programs import need_data


def test_each_script_passes_or_needs_a_missing_feature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blend.json").write_text(json.dumps({"train": "a.jsonl", "valid": ["b.jsonl"]}))
    scripts = read_rows(need_data("megatron-examples") / "scripts.jsonl")
    runs = dry_runs([*s["args"].split(), "--world-size", s["ranks"]] for s in scripts)
    faults = {}
    for script, done in zip(scripts, runs, strict=True):
        lacks = script["lacks"]
        if lacks and "is not supported" not in done.stderr:
            # Every flag is one that vitpar takes, and only the script's program is missing.
            assert f"`{script['program']}`" in missing_features()[lacks], script["script"]
            assert "missing --lr" in done.stderr, done.stderr
        elif fault := fault_of(done, lacks):
            faults[script["script"]] = fault
        for names in re.findall(r"without effect in vitpar: (.*)", done.stdout + done.stderr):
            assert len(set(names.split(", "))) == len(names.split(", "))
    assert not faults


def test_no_flag_is_unknown():
    flags = (need_data("megatron-examples") / "flags.txt").read_text().split()
    # An error lists only 20 problems, and a known flag that is turned off seldom has one.
    parts = [flags[start::16] for start in range(16)]
    for done in dry_runs([f"{flag}=false" for flag in part] for part in parts):
        assert "unknown" not in done.stderr
        assert "of which these are the first" not in done.stderr
