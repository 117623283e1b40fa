"""Small tokenizers of drawn kinds, stored in the ways that Hugging Face folders store them."""

import base64
import functools
import io
import json
import random
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

WORDS = ["the", "then", "there", "cat", "Cats", "at", "hat", "in", "sing", "I'm", "DON'T", "a/b"]
WORDS += ["12", "2024", "3.14", "café", "Grüße", "мир", "你好", "...", "!", "x_y"]
RARE = [
    "e\u0301",
    "\u212b",
    "ﬁ",
    "½",
    "٣",
    "İ",
    "🙂",
    "👩\u200d👧",
    "안녕",
    "नमस्ते",
    "カー",
    "▁",
    "—",
]
RARE += ["\u200b", "\ufeff", "\x07", "ª\u0301", "$", "qz", "\u00a0", "\u3000", "\u0085"]
SPACES = [" "] * 8 + ["", "", "  ", "   ", "\n", "\n\n", "\t", "\r\n", " \n"]
SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
ADDED = ["<pad>", "<turn>", "<|im_end|>", "[X]", "Hat", "ing", "  ", "the cat"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_LETTERS = {byte: chr(byte) for byte in SHOWN}
BYTE_LETTERS |= {b: chr(256 + i) for i, b in enumerate(b for b in range(256) if b not in SHOWN)}
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIOURS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def draw_texts(rng: random.Random) -> list[str]:
    """Each has a plain word, so that no tokenizer leaves it empty."""

    def text():
        parts = [rng.choice(rng.choice([WORDS, WORDS, RARE, SPECIAL + ADDED])) for _ in range(8)]
        parts = [*parts[: rng.randint(0, 8)], " cat "]
        rng.shuffle(parts)
        start = rng.choice(["", "", "", " ", "  ", "\n"])
        return start + "".join(part + rng.choice(SPACES) for part in parts)

    return ["the cat", *(text() for _ in range(11))]


def flip(rng, chance=0.5):
    return rng.random() < chance


def step(kind, **fields):
    return {"type": kind, **fields}


def replace(old, new, kind="String"):
    return step("Replace", pattern={kind: old}, content=new)


def byte_level(space=False, regex=True):
    return step("ByteLevel", add_prefix_space=space, trim_offsets=True, use_regex=regex)


def metaspace(rng):
    scheme = rng.choice(["first", "always", "never"])
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=flip(rng))


def sequence(key, steps):
    return step("Sequence", **{key: steps}) if len(steps) > 1 else next(iter(steps), None)


@functools.cache
def character_map():
    """SentencePiece's default normalization, which its trainer writes into each model."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS), model_writer=model, model_type="char", minloglevel=2
    )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    return proto.normalizer_spec.precompiled_charsmap


def draw_normalizers(rng):
    flags = {key: flip(rng) for key in ("clean_text", "handle_chinese_chars", "lowercase")}
    choices = [
        *map(step, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt"]),
        step("Strip", strip_left=flip(rng), strip_right=flip(rng)),
        step("BertNormalizer", strip_accents=rng.choice([None, True, False]), **flags),
        step("Precompiled", precompiled_charsmap=base64.b64encode(character_map()).decode()),
        replace(" {2,}", " ", "Regex"),
        replace(r"^\d|!$", "", "Regex"),
        replace("...", "."),
    ]
    return rng.sample(choices, rng.choice([0, 0, 1, 1, 2]))


def draw_splits(rng):
    pattern = rng.choice([{"String": "."}, {"Regex": r"\d{1,2}"}, {"Regex": r"(?=\p{Lu})"}])
    behaviour = rng.choice(BEHAVIOURS)
    inverts = behaviour != "Removed" and flip(rng)
    choices = [
        *map(step, ["Whitespace", "WhitespaceSplit", "BertPreTokenizer", "UnicodeScripts"]),
        step("Digits", individual_digits=flip(rng)),
        step("Punctuation", behavior=rng.choice(BEHAVIOURS)),
        step("CharDelimiterSplit", delimiter="/"),
        step("FixedLength", length=4),
        step("Split", pattern=pattern, behavior=behaviour, invert=inverts),
        step("Split", pattern={"Regex": r"\w+"}, behavior="Isolated", invert=False),
    ]
    return rng.sample(choices, rng.choice([0, 0, 1, 2]))


def draw_merges(rng, words, prefix=""):
    """The merges that join drawn neighbours within the words, and the pieces that they make."""
    merges = {}
    for word in rng.choices(words, k=30):
        symbols = list(word)
        for _ in range(rng.randint(0, len(symbols) - 1)):
            at = rng.randrange(len(symbols) - 1)
            pair = tuple(symbols[at : at + 2])
            symbols[at : at + 2] = [merges.setdefault(pair, pair[0] + pair[1].removeprefix(prefix))]
    return [list(pair) for pair in merges], list(merges.values())


def letters_of(words):
    return sorted({letter for word in words for letter in word})


def numbered(pieces):
    return {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}


def spaced_pieces(rng, with_bytes):
    words = [*WORDS, *("▁" + word for word in WORDS), "▁▁▁"]
    merges, made = draw_merges(rng, words)
    return numbered([*SPECIAL, *BYTE_PIECES[: 256 * with_bytes], *made, *letters_of(words)]), merges


def draw_byte_level(rng):
    words = [" " * flip(rng) + word for word in WORDS * 2] + ["   ", "\n\n"]
    merges, made = draw_merges(rng, [[BYTE_LETTERS[b] for b in word.encode()] for word in words])
    vocabulary = numbered([*BYTE_LETTERS.values(), *made, "Ġcat", *SPECIAL[rng.choice([0, 3]) :]])
    split = step("Split", pattern={"Regex": LLAMA3_PATTERN}, behavior="Isolated", invert=False)
    last = rng.choice([[byte_level(flip(rng))], [split, byte_level(regex=False)]])
    model = step("BPE", vocab=vocabulary, merges=merges, ignore_merges=flip(rng))
    classes = ["GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer", "LlamaTokenizer", None]
    return model, draw_normalizers(rng), draw_splits(rng) + last, [byte_level()], classes


def draw_spaced(rng):
    fallback = flip(rng)
    vocabulary, merges = spaced_pieces(rng, fallback)
    if flip(rng, 0.6):
        model = step("BPE", vocab=vocabulary, merges=merges, unk_token="<unk>", fuse_unk=flip(rng))
        classes = ["LlamaTokenizer", "LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer"]
    else:
        scores = [[piece, -rng.randint(8, 80) / 8] for piece in vocabulary]
        model, classes = step("Unigram", vocab=scores, unk_id=0), []
    model["byte_fallback"] = fallback
    strip = step("Strip", content=" ", start=1, stop=0)
    decoders = [replace("▁", " "), step("ByteFallback"), step("Fuse"), strip]
    if flip(rng, 0.3):
        return model, [step("Prepend", prepend="▁"), replace(" ", "▁")], [], decoders, classes
    last = metaspace(rng)
    # After other steps, only the text's first piece gets the mark under the scheme "first".
    splits = draw_splits(rng) if last["prepend_scheme"] != "first" else []
    return model, draw_normalizers(rng), [*splits, last], rng.choice([decoders, [last]]), classes


def draw_words(rng):
    words = [[word[0], *("##" + letter for letter in word[1:])] for word in WORDS]
    kind = rng.choice(["WordPiece", "WordLevel", "BPE"])
    fields = {"continuing_subword_prefix": "##"}
    decoder = step("WordPiece", prefix="##", cleanup=flip(rng))
    if kind == "BPE" and flip(rng):
        words = [[*word[:-1], word[-1] + "</w>"] for word in WORDS]
        fields, decoder = {"end_of_word_suffix": "</w>"}, step("BPEDecoder", suffix="</w>")
    merges, made = draw_merges(rng, words, "##")
    vocabulary = numbered([*SPECIAL, *letters_of(words), *made, *WORDS[:6]])
    fields |= {"merges": merges} if kind == "BPE" else {"max_input_chars_per_word": 7}
    model = step(kind, vocab=vocabulary, unk_token="<unk>", **fields)
    splits = [step(rng.choice(["Whitespace", "BertPreTokenizer"])), *draw_splits(rng)]
    return model, draw_normalizers(rng), splits, [decoder] * flip(rng, 0.8), []


def draw_post_processor(rng, ids):
    first, last = rng.choice(SPECIAL[1:]), rng.choice(SPECIAL[2:])
    if first not in ids or last not in ids:
        return rng.choice([None, byte_level()])
    ends = {"cls": [first, ids[first]], "sep": [last, ids[last]]}
    items = [{"SpecialToken": {"id": name, "type_id": 0}} for name in (first, last)]
    text = [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"]
    single = [items[0], text[0], items[1]][: rng.choice([2, 2, 3])]
    names = {name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in (first, last)}
    template = step("TemplateProcessing", single=single, pair=text, special_tokens=names)
    roberta = step("RobertaProcessing", trim_offsets=True, add_prefix_space=False, **ends)
    both = step("Sequence", processors=[byte_level(), template])
    return rng.choice([None, template, template, both, roberta, step("BertProcessing", **ends)])


def draw_added(rng, ids):
    """Added tokens by their ids."""
    tokens, size = {}, len(ids)
    for content in [name for name in SPECIAL if flip(rng, 0.7)] + rng.sample(ADDED, 3):
        # Normalizers and stripping neighbours may leave nothing of white space.
        is_blank = content.isspace()
        flags = {key: flip(rng, 0.15) and not is_blank for key in ("lstrip", "single_word")}
        flags |= {"normalized": flip(rng, 0.3) and not is_blank, "special": content[0] == "<"}
        flags["rstrip"] = flip(rng, 0.15) and not is_blank
        tokens[ids.get(content, size)] = {"content": content, **flags}
        size += content not in ids
    return dict(sorted(tokens.items()))


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_sentencepiece(rng, folder):
    proto = sentencepiece_model_pb2.ModelProto()
    is_bpe, fallback = flip(rng, 0.7), flip(rng)
    ids = numbered([*spaced_pieces(rng, fallback)[0], "<turn>"])
    kinds = {"<unk>": 2, "<s>": 3, "</s>": 3, "<|endoftext|>": 3, "<turn>": 4}
    for piece, index in ids.items():
        score = -index if is_bpe else -rng.randint(8, 80) / 8
        proto.pieces.add(piece=piece, score=score, type=kinds.get(piece, 1 + 5 * ("<0x" in piece)))
    proto.trainer_spec.model_type = 2 if is_bpe else 1
    proto.trainer_spec.byte_fallback = fallback
    proto.normalizer_spec.add_dummy_prefix = flip(rng, 0.7)
    proto.normalizer_spec.remove_extra_whitespaces = flip(rng)
    proto.normalizer_spec.precompiled_charsmap = character_map() if flip(rng, 0.3) else b""
    (folder / "tokenizer.model").write_bytes(proto.SerializeToString())
    return ids, ["LlamaTokenizer"] * 2 * is_bpe


def write_vocabulary(rng, folder, model_type):
    """Returns the ids, the added tokens and the classes that can read the files."""
    is_qwen2 = model_type == "qwen2"  # whose class is Qwen's, whatever the folder says
    if flip(rng, 0.2) and not is_qwen2:
        ids, classes = write_sentencepiece(rng, folder)
        return ids, draw_added(rng, ids), [*classes, "PreTrainedTokenizerFast"]
    draw = rng.choice([draw_byte_level, draw_byte_level, draw_spaced, draw_spaced, draw_words])
    draw = draw_byte_level if is_qwen2 else draw
    model, normalizers, splits, decoders, classes = draw(rng)
    ids = model["vocab"]
    ids = numbered(piece for piece, _ in ids) if isinstance(ids, list) else ids
    added = draw_added(rng, ids)
    lines = [" ".join(pair) for pair in model.get("merges", [])]
    if draw is draw_byte_level and flip(rng):
        write_json(folder / "vocab.json", ids)
        (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *lines, ""]))
        if flip(rng) and "tral" not in model_type:  # a Mistral's class cannot read these files
            return ids, added, classes[:3]
    if draw is draw_spaced and flip(rng, 0.3):
        write_sentencepiece(rng, folder)  # another one, which transformers passes over
    if lines and flip(rng):
        model["merges"] = lines
    file = {
        "version": "1.0",
        "truncation": rng.choice(
            [None, {"max_length": 4, "strategy": "LongestFirst", "stride": 0}]
        ),
        "added_tokens": [{"id": index, **token} for index, token in added.items()],
        "normalizer": sequence("normalizers", normalizers),
        "pre_tokenizer": sequence("pretokenizers", splits),
        "post_processor": draw_post_processor(rng, ids),
        "decoder": sequence("decoders", decoders),
        "model": model,
    }
    write_json(folder / "tokenizer.json", file)
    plain = ["PreTrainedTokenizerFast", "TokenizersBackend"] * 2
    listed = added if flip(rng, 0.7) else draw_added(rng, ids)
    normalized = {token["content"] for token in added.values() if token["normalized"]}
    for token in listed.values():  # tokenizers never forgets a token's normalized text
        token["normalized"] |= token["content"] in normalized
    return ids, listed, classes + plain


def write_options(rng, folder, added, classes):
    name = rng.choice(classes)
    name = name + "Fast" if name and name.endswith("Tokenizer") and flip(rng) else name
    options = {"tokenizer_class": name} if name else {}
    for key in ("add_bos_token", "add_eos_token", "add_prefix_space", "legacy"):
        options |= {key: flip(rng)} if flip(rng) else {}
    options |= {"split_special_tokens": True} if flip(rng, 0.1) else {}
    roles = {"bos_token": ["<s>", None], "eos_token": ["</s>", "<|endoftext|>", "<|im_end|>"]}
    roles |= {"unk_token": ["<unk>"], "pad_token": ["<pad>", "</s>"], "turn_token": ["<turn>"]}
    older = {}
    for key, contents in roles.items():
        for file, mark in ((options, {"__type": "AddedToken"}), (older, {})):
            if flip(rng):
                content = rng.choice(contents)
                flags = {"content": content, "lstrip": flip(rng, 0.2), "normalized": flip(rng)}
                file[key] = flags | mark if content and flip(rng, 0.3) else content
    if flip(rng, 0.4):
        key = rng.choice(["additional_special_tokens", "extra_special_tokens"])
        rng.choice([options, older])[key] = rng.sample(ADDED[:4], 2)
    elif flip(rng, 0.2):
        options["extra_special_tokens"] = {"x_token": "[X]", "end_token": "<|im_end|>"}
    if flip(rng):
        options["added_tokens_decoder"] = added
    if flip(rng):
        write_json(folder / "special_tokens_map.json", older)
    if flip(rng, 0.3):
        contents = {token["content"]: index for index, token in added.items()}
        write_json(folder / "added_tokens.json", contents)
    write_json(folder / "tokenizer_config.json", options)


def draw_generation(rng: random.Random, size: int) -> dict:
    """Settings of greedy generation, for a model with this many tokens."""

    def some(count):
        return rng.sample(range(size), min(count, size))

    forced, *suppressed = some(size // 3)
    choices = {
        "bos_token_id": rng.randrange(size),
        "max_new_tokens": rng.randint(4, 9),
        "min_new_tokens": rng.randint(1, 4),
        "min_length": rng.randint(1, 9),
        "repetition_penalty": rng.choice([0.7, 1.5, 3.0]),
        "no_repeat_ngram_size": rng.randint(1, 3),
        "suppress_tokens": suppressed,
        "begin_suppress_tokens": some(size // 3),
        "bad_words_ids": [some(rng.randint(1, 2)) for _ in range(size // 3)],
        "sequence_bias": [[some(rng.randint(1, 2)), rng.uniform(-2, 2)] for _ in range(size // 3)],
        "forced_bos_token_id": forced,
        "forced_eos_token_id": forced,
        "exponential_decay_length_penalty": [2, 1.5],
        "use_cache": False,
    }
    settings = dict(rng.sample(sorted(choices.items()), rng.randint(0, 4)))
    return settings | {"eos_token_id": rng.choice([rng.randrange(size), some(size // 8 + 1)])}


def draw_tokenizer(rng: random.Random, folder: Path, model_type: str = "") -> int:
    """Writes the tokenizer's and the generation files, and returns a size above all their ids."""
    folder.mkdir(parents=True, exist_ok=True)
    ids, added, classes = write_vocabulary(rng, folder, model_type)
    write_options(rng, folder, added, classes)
    if flip(rng, 0.7):
        write_json(folder / "generation_config.json", draw_generation(rng, len(ids)))
    return len(ids) + 24  # a class may add tokens of its own
