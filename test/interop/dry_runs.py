"""Dry runs of other systems' published settings, judged by the manual's list of what is missing."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from programs import ROOT, built, run


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def missing_features():
    """The rows of the manual's table, by their first cell."""
    section = (ROOT / "docs/migrating.md").read_text().split("## What is missing")[1]
    return dict(re.findall(r"^\| ([^|]+) \|(.*)$", section, re.MULTILINE)[2:])


def dry_runs(argument_lists):
    def dry_run(arguments):
        return run(built("bin/pretrain_gpt"), *arguments, "--dry-run", check=False)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(dry_run, argument_lists))


def fault_of(done, lacks):
    """What is wrong with the outcome: it should be a refusal for `lacks`, or a pass for None."""
    if lacks is None:
        return done.stderr if done.returncode != 0 or " parameters" not in done.stdout else None
    named = set(re.findall(r"vitpar has no ([^;\n]+)", done.stderr))
    is_right = done.returncode == 2 and lacks in named and named <= missing_features().keys()
    return None if is_right and "unknown" not in done.stderr else done.stderr or "it passed"
