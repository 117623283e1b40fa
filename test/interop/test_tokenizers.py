"""Tokenizers and generation against transformers, on drawn folders and on published ones."""

import base64
import json
import random
import shutil
import zlib

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from transformers.generation import logits_process

from draw_tokenizer import (
    BYTE_LETTERS,
    LLAMA3_PATTERN,
    draw_generation,
    draw_texts,
    draw_tokenizer,
    write_json,
)
from programs import built, hub_file, run

FAMILIES = ["gpt2", "opt", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "smollm3"]


def do_jobs(folder, jobs):
    write_json(folder / "jobs.json", jobs)
    run(built("test/text_jobs"), folder / "jobs.json", folder / "results.json", timeout=600)
    return json.loads((folder / "results.json").read_text())


def vitpar(*words):
    return {"arguments": [str(word) for word in words]}


def convert(source, target, to):
    return vitpar("convert", "--input", source, "--output", target, "--to", to)


def do_commands(folder, jobs):
    results = do_jobs(folder, jobs)
    for job, result in zip(jobs, results, strict=True):
        assert result.get("status", 0) == 0, (job, result)
    return results


def save_llama(folder, size, **keys):
    """Keeps the folder's generation_config.json, or the want of one."""
    shape = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": size}
    shape |= {"num_attention_heads": 2, "max_position_embeddings": 64, "initializer_range": 0.5}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape))
    save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    write_json(folder / "config.json", {"model_type": "llama", **shape, **keys})


def assert_same_tokenizer(ours, folder, texts):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert "refusal" not in ours, ours
    assert ours["size"] == len(theirs), folder
    assert theirs.eos_token_id in (None, ours["eod"]), folder
    for index, text in enumerate(texts):
        ids = theirs(text).input_ids
        assert ours["ids"][index] == ids, (folder, text)
        assert ours["ids_of_parts"][index] == ids, (folder, text)
        decoded = theirs.backend_tokenizer.decode(ids, skip_special_tokens=False)
        if "\ufffd" not in decoded:  # vitpar keeps bytes that are not UTF-8
            assert ours["decoded"][index] == decoded, (folder, text)


def test_drawn_folders_give_the_ids_of_auto_tokenizer(tmp_path):
    jobs = []
    for seed in range(250):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        model_type = FAMILIES[seed % len(FAMILIES)]
        draw_tokenizer(rng, folder, model_type)
        write_json(folder / "config.json", {"model_type": model_type})
        jobs.append({"folder": str(folder), "texts": [*draw_texts(rng), "", " ", "<s>", "\n\n"]})
    for job, ours in zip(jobs, do_jobs(tmp_path, jobs), strict=True):
        assert_same_tokenizer(ours, job["folder"], job["texts"])


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("openai-community/gpt2", ["vocab.json", "merges.txt"]),
        ("EleutherAI/pythia-70m", ["tokenizer.json", "special_tokens_map.json"]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer.json"]),
        ("google-t5/t5-small", ["tokenizer.json"]),
        ("google-t5/t5-small", ["spiece.model"]),
        ("google-bert/bert-base-uncased", ["vocab.txt"]),
        ("FacebookAI/roberta-base", ["tokenizer.json"]),
    ],
)
def test_published_folders_give_the_ids_of_auto_tokenizer(tmp_path, model, names):
    for name in ["config.json", "tokenizer_config.json", *names]:
        shutil.copy(hub_file(model, name), tmp_path)
    texts = [text for seed in range(30) for text in draw_texts(random.Random(seed))]
    texts.append("<extra_id_7> [MASK] a<mask>")
    (ours,) = do_jobs(tmp_path, [{"folder": str(tmp_path), "texts": texts}])
    assert_same_tokenizer(ours, tmp_path, texts)


def test_ranks_of_tiktoken_are_merges(tmp_path):
    pieces = [bytes([byte]) for byte in range(256)] + [b"at", b"th", b" c", b"the", b" cat"]
    lines = [f"{base64.b64encode(piece).decode()} {rank}\n" for rank, piece in enumerate(pieces)]
    (tmp_path / "tokenizer.model").write_text("".join(lines))
    end = {"content": "<|end|>", "special": True}
    options = {"eos_token": "<|end|>", "added_tokens_decoder": {263: end}}
    write_json(tmp_path / "tokenizer_config.json", options)
    ids = {"".join(BYTE_LETTERS[b] for b in piece): rank for rank, piece in enumerate(pieces)}
    merges = [("a", "t"), ("t", "h"), ("Ġ", "c"), ("th", "e"), ("Ġc", "at")]
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    steps = tokenizers.pre_tokenizers
    words = steps.Split(tokenizers.Regex(LLAMA3_PATTERN), "isolated")
    theirs.pre_tokenizer = steps.Sequence([words, steps.ByteLevel(False, use_regex=False)])
    texts = draw_texts(random.Random(0))
    (ours,) = do_jobs(tmp_path, [{"folder": str(tmp_path), "texts": texts}])
    assert ours["ids"] == [theirs.encode(text).ids for text in texts]
    assert ours["eod"] == 263


def change_manifest(checkpoint, change):
    """Edits the manifest as a run with other settings would have written it."""
    path = checkpoint / "iter_0000000" / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["crc32"]
    change(manifest)
    body = json.dumps(manifest)[:-1]
    path.write_text(f'{body},\n"crc32": {zlib.crc32(body.encode())}}}\n')


def test_export_gives_the_files_back_and_changes_only_the_end_token(tmp_path):
    folders = [tmp_path / str(seed) for seed in range(20)]
    texts = draw_texts(random.Random(0))
    jobs = []
    for seed, folder in enumerate(folders):
        save_llama(folder / "in", draw_tokenizer(random.Random(1000 + seed), folder / "in"))
        jobs += [convert(folder / "in", folder / "run", "vitpar")]
        jobs += [convert(folder / "run", folder / "same", "hf")]
        jobs += [{"checkpoint": str(folder / "run"), "texts": texts}]
    results = do_commands(tmp_path, jobs)[2::3]
    ends = [(ours["size"] - 1, 5)[seed % 2] for seed, ours in enumerate(results)]
    for folder, ours, end in zip(folders, results, ends, strict=True):
        assert_same_tokenizer(ours, folder / "in", texts)
        for path in (folder / "in").iterdir():
            if path.name not in ("config.json", "model.safetensors"):
                assert (folder / "same" / path.name).read_bytes() == path.read_bytes()
        setting = {"eod-id": [str(end)]}
        change_manifest(folder / "run", lambda manifest, s=setting: manifest["settings"].update(s))

    jobs = [convert(folder / "run", folder / "out", "hf") for folder in folders]
    jobs += [{"folder": str(folder / "out"), "texts": texts} for folder in folders]
    again = do_commands(tmp_path, jobs)[len(folders) :]
    for folder, before, after, end in zip(folders, results, again, ends, strict=True):
        assert_same_tokenizer(after, folder / "out", texts)
        assert (after["ids"], after["eod"]) == (before["ids"], end), folder
        if end != before["eod"]:
            model = transformers.AutoModelForCausalLM.from_pretrained(folder / "out")
            named = model.generation_config.eos_token_id
            assert (named[0] if isinstance(named, list) else named) == end


def save_numbered_llama(folder, size=24, **keys):
    """Its tokens are the words t0, t1 and so on."""
    folder.mkdir()
    words = tokenizers.models.WordLevel({f"t{index}": index for index in range(size)}, "t0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    save_llama(folder, size, **keys)


def generate(folder, *flags):
    flags = ["--load", f"{folder}-run", "--device", "cpu", "--threads", 1, *flags]
    return vitpar("generate", *flags)


def ids_in(result):
    return [int(word[1:]) for word in result["output"].split()]


def test_greedy_generation_is_that_of_transformers(tmp_path):
    torch.manual_seed(0)
    cases, jobs = [], []
    for seed in range(60):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        keys = {"bos_token_id": 1, "max_length": 12, **draw_generation(rng, 24)}
        keys |= rng.choice([{}, {}, {"encoder_repetition_penalty": 2.0}])
        keys |= rng.choice([{}, {}, {"encoder_no_repeat_ngram_size": 1}])
        if seed % 3:  # the config's keys count only where the other file is absent
            save_numbered_llama(folder, eos_token_id=list(range(24)))
            write_json(folder / "generation_config.json", keys)
        else:
            save_numbered_llama(folder, **keys)
        prompt = [rng.randrange(24) for _ in range(rng.randint(0, 3))]
        flags = ["--prompt", " ".join(f"t{index}" for index in prompt)] if prompt else []
        jobs += [convert(folder, f"{folder}-run", "vitpar"), generate(folder, *flags)]
        cases.append((folder, prompt, keys))
    for (folder, prompt, keys), ours in zip(cases, do_commands(tmp_path, jobs)[1::2], strict=True):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        start = torch.tensor([prompt or [keys["bos_token_id"]]])
        theirs = model.generate(start, attention_mask=torch.ones_like(start))[0].tolist()
        ends = keys["eos_token_id"]
        has_ended = theirs[-1] in (ends if isinstance(ends, list) else [ends])
        assert ids_in(ours) == theirs[not prompt : len(theirs) - has_ended], keys
        assert "eos_token_id" in ours["errors"]


@pytest.mark.parametrize(
    ("keys", "flags", "filters"),
    [
        ({"top_k": 3}, [], [logits_process.TopKLogitsWarper(3)]),
        ({"top_k": 3}, ["--top-k", 5], [logits_process.TopKLogitsWarper(5)]),
        ({"top_p": 0.7}, [], [logits_process.TopPLogitsWarper(0.7)]),
        ({"do_sample": False}, ["--min-p", 0.3], [logits_process.MinPLogitsWarper(0.3)]),
        ({"typical_p": 0.3}, [], [logits_process.TypicalLogitsWarper(0.3)]),
        ({"top_h": 0.4}, [], [logits_process.TopHLogitsWarper(0.4)]),
        ({"epsilon_cutoff": 0.06}, [], [logits_process.EpsilonLogitsWarper(0.06)]),
        ({"eta_cutoff": 0.5}, [], [logits_process.EtaLogitsWarper(0.5)]),
        (
            {"temperature": 0.5, "top_k": 9, "top_p": 0.8},
            [],
            [
                logits_process.TemperatureLogitsWarper(0.5),
                logits_process.TopKLogitsWarper(9),
                logits_process.TopPLogitsWarper(0.8),
            ],
        ),
    ],
)
def test_sampling_draws_from_the_tokens_that_transformers_keeps(tmp_path, keys, flags, filters):
    folder = tmp_path / "model"
    save_numbered_llama(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    for weight in model.parameters():  # so that every text has the same logits
        weight.fill_(weight.dim() == 1)
    model.model.embed_tokens.weight.fill_(1)
    torch.manual_seed(1)
    model.lm_head.weight[:, 0] = torch.randn(24)
    model.save_pretrained(folder)
    write_json(folder / "generation_config.json", {"do_sample": True, **keys})
    sample = generate(folder, "--max-new-tokens", 150, *flags)
    _, ours = do_commands(tmp_path, [convert(folder, f"{folder}-run", "vitpar"), sample])
    start = torch.tensor([[0]])
    logits = transformers.LogitsProcessorList(filters)(start, model(start).logits[:, -1])[0]
    assert set(ids_in(ours)) == set(logits.isfinite().nonzero().flatten().tolist())


def test_a_method_that_vitpar_lacks_is_refused_with_the_way_on(tmp_path):
    folder = tmp_path / "model"
    save_numbered_llama(folder)
    keys = {"num_beams": 4, "stop_strings": ["3 t"], "sequence_bias": [[[3], 99.0]]}
    write_json(folder / "generation_config.json", keys)
    way_on = ["--ignore-generation-keys", "num_beams"]
    jobs = [convert(folder, f"{folder}-run", "vitpar"), generate(folder)]
    _, refused, done = do_jobs(tmp_path, [*jobs, generate(folder, "--prompt", "t1", *way_on)])
    assert refused["status"] == 2
    assert "num_beams 4 asks for beam search" in refused["errors"]
    assert way_on[0] in refused["errors"]
    assert done["output"] == "t1 t3 t3\n"


def test_fine_tuning_keeps_the_context_the_end_tokens_and_the_runs_chat_template(tmp_path):
    folder, chat, tuned, out = (tmp_path / name for name in ("model", "chat", "tuned", "out"))
    save_numbered_llama(folder)
    write_json(folder / "generation_config.json", {"eos_token_id": [22, 23]})
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = "t1 {{ messages[0].content }}"
    tokenizer.eos_token = "t21"
    tokenizer.save_pretrained(chat)
    prompt = " ".join(f"t{index}" for index in range(12))
    (tmp_path / "a.txt").write_text(f"{prompt} " * 9)
    do_commands(tmp_path, [convert(folder, f"{folder}-run", "vitpar")])
    flags = ["--finetune", "--load", f"{folder}-run", "--save", tuned]
    flags += ["--train-data-path", tmp_path / "a.txt", "--seq-length", 2, "--lr", 0]
    flags += ["--tokenizer-type", "HFTokenizer", "--tokenizer-model", chat]
    run(built("bin/pretrain_gpt"), *flags, "--train-iters", 1, "--global-batch-size", 1)
    sample = vitpar("generate", "--load", tuned, "--prompt", prompt, "--max-new-tokens", 6)
    _, ours = do_commands(tmp_path, [convert(tuned, out, "hf"), sample])
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == tokenizer.chat_template
    model = transformers.AutoModelForCausalLM.from_pretrained(out)
    assert model.generation_config.eos_token_id == [21, 22, 23]
    theirs = model.generate(torch.arange(12)[None], max_new_tokens=6)[0].tolist()
    assert ids_in(ours) == theirs[: len(theirs) - (theirs[-1] > 20)]


def mutate(rng, value):
    """Removes or replaces one value, somewhere within."""
    while True:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if not (isinstance(value[key], dict | list) and value[key] and rng.random() < 0.8):
            break
        value = value[key]
    wrong = [None, True, -1, 0, 2**31 - 1, 2**63, 1e300, float("nan"), "", "x", "(", [], {}, [[]]]
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = rng.choice(wrong)


def test_wrong_values_in_any_file_are_named_or_harmless(tmp_path):
    jobs = []
    for seed in range(400):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        draw_tokenizer(rng, folder)
        path = rng.choice(sorted(folder.glob("[tsva]*.json")))
        if content := json.loads(path.read_text()):
            mutate(rng, content)
        write_json(path, content)
        jobs.append({"folder": str(folder), "texts": draw_texts(rng)[:3]})
    refusals = [result["refusal"] for result in do_jobs(tmp_path, jobs) if "refusal" in result]
    assert len(refusals) > 50
    for message in refusals:
        assert str(tmp_path) in message or message.startswith("the tokenizer"), message
        assert "json.exception" not in message


def test_wrong_values_in_a_manifest_are_named_or_harmless(tmp_path):
    save_numbered_llama(tmp_path / "model")
    do_commands(tmp_path, [convert(tmp_path / "model", tmp_path / "run", "vitpar")])
    folders = [shutil.copytree(tmp_path / "run", tmp_path / str(seed)) for seed in range(200)]
    for seed, folder in enumerate(folders):
        change_manifest(folder, lambda manifest, s=seed: mutate(random.Random(s), manifest))
    results = do_jobs(tmp_path, [vitpar("inspect", folder) for folder in folders])
    assert {result["status"] for result in results} == {0, 2}
    for folder, result in zip(folders, results, strict=True):
        assert result["status"] == 0 or str(folder) in result["errors"], result
        assert "json.exception" not in result["errors"]
