"""The families' tokenizers class and normalize each character as the `tokenizers` package does.

VITPAR_UNICODE_STRIDE=1 tries every code point, which takes minutes.
"""

import os
import unicodedata

import pytest
import tokenizers

from draw_tokenizer import (
    BYTE_LETTERS,
    BYTE_PIECES,
    LLAMA3_PATTERN,
    byte_level,
    numbered,
    replace,
    sequence,
    step,
    write_json,
)
from test_tokenizers import do_jobs

STRIDE = int(os.environ.get("VITPAR_UNICODE_STRIDE", "499"))
# Characters of Unicode 16 and 17: letters, numbers, marks, and pairs that compose.
NEW = ["\u1c89", "\u088f", "\ua7f1", "\U00011de0", "\U00016ff4", "\U0001ccf0", "\u0897", "\u1ad0"]
NEW += ["\U000105d2\u0307", "\U00011935\U00011930", "\U00016d67\U00016d67", "\U000113c5"]
MISTRAL_NEMO_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def split_by(pattern):
    split = step("Split", pattern={"Regex": pattern}, behavior="Isolated", invert=False)
    return [split, byte_level(regex=False)]


# Each family's normalizers and pre-tokenizers.
STAGES = {
    "llama2": ([step("Prepend", prepend="▁"), replace(" ", "▁")], []),
    "mistral": ([], [step("Metaspace", replacement="▁", prepend_scheme="first", split=False)]),
    "mistral-nemo": ([], split_by(MISTRAL_NEMO_PATTERN)),
    "llama3": ([], split_by(LLAMA3_PATTERN)),
    "qwen": ([step("NFC")], split_by(LLAMA3_PATTERN.replace("{1,3}", ""))),
    "smollm2": ([], [step("Digits", individual_digits=True), byte_level()]),
}


def model_that_shows_words(is_byte_level):
    """Some characters merge with whichever byte follows, and so show if a word ends between."""
    if not is_byte_level:
        return step("BPE", vocab=numbered([*BYTE_PIECES, *"▁a"]), merges=[], byte_fallback=True)
    merges = [[first, letter] for first in "a1!'Ġ" for letter in BYTE_LETTERS.values()]
    return step(
        "BPE", vocab=numbered([*BYTE_LETTERS.values(), *map("".join, merges)]), merges=merges
    )


@pytest.fixture(scope="module")
def texts():
    def is_tried(code):
        kind = unicodedata.category(chr(code))
        is_special = code < 0x180 or kind in ("Zs", "Zl", "Zp", "Cf")
        return kind != "Cs" and (
            code % STRIDE == 0 or is_special or unicodedata.combining(chr(code))
        )

    letters = [*map(chr, filter(is_tried, range(0x110000))), *NEW]
    # The two accents are of the last and the first class in the order of marks.
    lines = [f"a{c}\n1{c}\n!{c}\n {c}\n'{c}b\n\u0345{c}\u0334\n" for c in letters]
    return ["".join(lines[at : at + 100]) for at in range(0, len(lines), 100)]


@pytest.mark.parametrize("family", STAGES)
def test_any_character_gives_the_ids_of_tokenizers(tmp_path, texts, family):
    normalizers, splits = STAGES[family]
    file = {
        "version": "1.0",
        "normalizer": sequence("normalizers", normalizers),
        "pre_tokenizer": sequence("pretokenizers", splits),
        "model": model_that_shows_words(len(splits) > 1),
    }
    write_json(path := tmp_path / "tokenizer.json", file)
    theirs = tokenizers.Tokenizer.from_file(str(path))
    for at in range(0, len(texts), 500):
        part = texts[at : at + 500]
        (ours,) = do_jobs(tmp_path, [{"folder": str(path), "texts": part}])
        for text, ids, of_parts in zip(part, ours["ids"], ours["ids_of_parts"], strict=True):
            is_same = ids == of_parts == theirs.encode(text).ids
            assert is_same, f"among the 100 characters from U+{ord(text[1]):04X}"
