"""Checks the rules of docs/architecture.md that no compiler checks."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Compiling cannot show this where every library shares LibTorch's include folder, as in conda.
PUBLIC_INCLUDE = re.compile(r"[a-z_]+$|(vitpar|ATen|c10|torch)/(?!.*ProcessGroup(Gloo|NCCL))")


def folder_order() -> list[str]:
    """Returns the folders as the manual's table lists them, from the lowest up."""
    section = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)


def problems_of(path: Path, order: list[str]) -> Iterator[str]:
    text = path.read_text()
    parts = path.relative_to(ROOT).parts
    is_public = parts[0] == "include"
    inner = parts[2:] if is_public else parts[1:]
    folder = inner[0] if len(inner) > 1 else None  # an umbrella header may include any
    if folder is not None and folder not in order:
        yield f"its folder {folder} is not in the table of docs/architecture.md"
        return
    if not text.removeprefix("#pragma once\n\n").startswith("//"):
        yield "it does not open with a comment on its job"
    if not is_public and re.search(r"\bconcat\(", text):
        yield "it calls concat, which is for public headers; use fmt::format"
    for quote, name in re.findall(r'^#include ([<"])([^>"]+)', text, re.MULTILINE):
        other = name.removeprefix("vitpar/").split("/")[0]
        if "../" in name:
            yield f"it reaches into another folder by {name}; spell the path from lib/"
        elif is_public and not PUBLIC_INCLUDE.match(name):
            yield f"a public header may include only vitpar, LibTorch and the standard's, not {name}"
        elif quote == '"' and folder and other in order[order.index(folder) + 1 :]:
            yield f"it includes {name}, but {other} stands above {folder}"


def main() -> int:
    order = folder_order()
    sources = [
        path
        for top in ("include", "lib")
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".h", ".cpp", ".cu", ".cuh")
    ]
    lines = [
        f"error: {path.relative_to(ROOT)}: {problem}\n"
        for path in sources
        for problem in problems_of(path, order)
    ]
    sys.stderr.writelines(lines)
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
