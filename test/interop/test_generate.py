"""`vitpar generate` on batches, files of prompts and conversations, against transformers."""

import gzip
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from draw_tokenizer import write_json
from programs import ROOT, built, hub_file, run
from test_tokenizers import convert, do_commands, do_jobs, generate, save_numbered_llama

TEMPLATE = (
    "{% for m in messages %}"
    "{{ {'system': 't1', 'user': 't2', 'assistant': 't3'}[m.role] }} {{ m.content }} END "
    "{% endfor %}{% if add_generation_prompt %}t3 {% endif %}"
)


def words(ids):
    return " ".join(f"t{index}" for index in ids)


def rows_in(result):
    return [json.loads(line) for line in result["output"].splitlines()]


def answer_of(model, ids, **options):
    start = torch.tensor([ids])
    return model.generate(start, attention_mask=torch.ones_like(start), **options)[
        0, len(ids) :
    ].tolist()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder whose tokens are t0 to t23, where t23 ends a text and a turn."""
    torch.manual_seed(3)
    folder = tmp_path_factory.mktemp("tiny") / "model"
    save_numbered_llama(folder, num_key_value_heads=2)
    write_json(folder / "generation_config.json", {"eos_token_id": 23, "pad_token_id": 0})
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("END", "t23"))
    do_commands(folder.parent, [convert(folder, f"{folder}-run", "vitpar")])
    return folder


def test_a_batch_gives_the_tokens_of_transformers_and_of_each_prompt_alone(tiny, tmp_path):
    rng = random.Random(0)
    prompts = [[rng.randrange(23) for _ in range(rng.randint(1, 30))] for _ in range(20)]
    (tmp_path / "rest.txt").write_text("".join(f"{words(ids)}\n" for ids in prompts[3:]))
    given = ["--prompt", words(prompts[0]), words(prompts[1]), "--prompt", words(prompts[2])]
    given += ["--prompt-file", tmp_path / "rest.txt", "--max-new-tokens", 20]
    sampling = ["--jsonl", "--top-k", 9, "--top-p", 0.9, "--temperature", 2]
    greedy, text, sampled, *alone = do_commands(
        tmp_path,
        [
            generate(tiny, *given, "--jsonl", "--inference-max-requests", 6),
            generate(tiny, *given),
            generate(tiny, *given, *sampling),
            *(
                generate(tiny, "--prompt", words(ids), "--max-new-tokens", 20, *sampling)
                for ids in prompts[-3:]
            ),
        ],
    )

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    padded = torch.tensor([[-1] * (30 - len(ids)) + ids for ids in prompts])
    theirs = model.generate(padded.clamp(0), attention_mask=padded >= 0, max_new_tokens=20)
    expected = []
    for number, (row, ids, added) in enumerate(
        zip(rows_in(greedy), prompts, theirs[:, 30:].tolist(), strict=True), 1
    ):
        shown = added[: added.index(23)] if 23 in added else added
        assert (row["prompt_ids"], row["ids"]) == (ids, added[: len(shown) + 1])
        assert (row["prompt"] + row["text"]) == words(ids + shown)
        assert row["finish"] == ("end" if 23 in added else "length")
        expected.append(f"==> prompt {number} <==\n{words(ids + shown)}\n")
    assert {row["finish"] for row in rows_in(greedy)} == {"end", "length"}
    assert text["output"] == "\n".join(expected)
    assert rows_in(sampled) != rows_in(greedy)
    assert rows_in(sampled)[-3:] == [rows_in(result)[0] for result in alone]


def test_files_of_prompts_are_read_as_people_save_them(tiny, tmp_path):
    rows = b'{"prompt": "t1 t2", "id": NaN}\r\n\r\n{"input_ids": [5, 6, 7], "prompt": null}'
    files = {
        "clean.txt": b"t1 t2\nt5 t6 t7\n",
        "windows.txt": b"\xef\xbb\xbf\r\nt1 t2\r\n \r\nt5 t6 t7",
        "rows.jsonl": b"\xef\xbb\xbf" + rows,
        "rows.jsonl.gz": gzip.compress(rows),
        "nameless": rows,
        "seeds.jsonl": b'{"prompt": "t1"}\n' * 2 + b'{"prompt": "t1", "seed": 7}',
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    flags = ["--temperature", 3, "--min-new-tokens", 9, "--max-new-tokens", 9, "--jsonl"]
    jobs = [generate(tiny, "--prompt-file", tmp_path / name, *flags) for name in files]
    clean, *others, seeds = map(rows_in, do_commands(tmp_path, jobs))
    assert [len(row["ids"]) for row in clean] == [9, 9]
    assert others == [clean] * len(others)
    assert seeds[0] == seeds[1] != seeds[2]


def test_a_bad_prompt_is_refused_with_its_file_and_line(tiny, tmp_path):
    cases = [
        ('{"prompt": "t1"', [], "is not JSON"),
        ('["t1"]', [], "must be one object"),
        ('{"text": "t1"}', [], "exactly one of the keys"),
        ('{"prompt": 5}', [], "its prompt cannot be 5"),
        ('{"input_ids": []}', [], "has no token"),
        ('{"input_ids": [24]}', [], "from 0 to 23"),
        ('{"messages": [{"role": "user", "content": "t1"}]}', [], "needs --chat"),
        ('{"messages": ["t1"]}', ["--chat"], "with a role and a content"),
        ('{"messages": [{"role": "human", "content": "t1"}]}', ["--chat"], '"human" is unknown'),
        ('{"messages": [{"role": "assistant", "content": ""}]}', ["--chat"], "nothing to answer"),
    ]
    jobs = []
    for index, (line, flags, _) in enumerate(cases):
        (tmp_path / f"{index}.jsonl").write_text(f'{{"prompt": "t1"}}\n\n{line}\n')
        jobs.append(generate(tiny, "--prompt-file", tmp_path / f"{index}.jsonl", *flags))
    (tmp_path / "empty.txt").write_text("\n")
    jobs += [generate(tiny, "--prompt-file", tmp_path / "empty.txt")]
    *results, empty, system = do_jobs(tmp_path, [*jobs, generate(tiny, "--system", "t1")])
    for index, (result, (*_, cause)) in enumerate(zip(results, cases, strict=True)):
        assert (result["status"], result["output"]) == (2, ""), result
        assert f"line 3 of {tmp_path}/{index}.jsonl" in result["errors"]
        assert cause in result["errors"]
    assert "empty.txt has no prompt" in empty["errors"]
    assert "--system needs --chat" in system["errors"]


def test_a_stop_string_and_a_templates_plain_end_of_turn_are_cut(tiny, tmp_path):
    flags = ["--prompt", "t4", "--min-new-tokens", 12, "--max-new-tokens", 12, "--jsonl"]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    added = answer_of(model, [4], min_new_tokens=12, max_new_tokens=12)
    stop = f"{added[6]} t{added[7]}"  # it starts within a token
    # These templates write the same prompt, and end an answer with words that it reaches.
    ending = words(added[6:8])
    template = "{% for m in messages %}{{ m.content }}{% if m.role == 'assistant' %} "
    (tmp_path / "plain.jinja").write_text(template + ending + " {% endif %}{% endfor %}")
    chat = ["--chat", "--chat-template", tmp_path / "plain.jinja"]
    jobs = [generate(tiny, *flags, "--stop", "never", stop), generate(tiny, *flags, *chat)]
    (stopped,), (answered,) = map(rows_in, do_commands(tmp_path, jobs))
    assert (stopped["text"], stopped["finish"]) == (f" {words(added)}".split(stop)[0], "stop")
    assert (answered["text"], answered["finish"]) == (words(added).split(f" {ending}")[0], "stop")


def test_a_chat_prompt_is_read_as_in_training_and_with_its_variables(tiny, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ opening }} " + TEMPLATE.replace("END", "t23"))
    asked = [{"role": "user", "content": [{"type": "text", "text": "t5"}]}]
    answered = {"messages": [*asked, {"role": "assistant", "content": "t6"}]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(answered))
    flags = ["--pretrained-checkpoint", f"{tiny}-run", "--save", tmp_path / "tuned-run", "--sft"]
    flags += ["--data-path", tmp_path / "rows.jsonl", "--chat-template", template]
    flags += ["--chat-template-kwargs", '{"opening": "t7"}', "--device", "cpu", "--lr", 0]
    run(built("bin/pretrain_gpt"), *flags, "--global-batch-size", 1, "--train-iters", 1)
    rows = [{"messages": asked}, {"messages": asked, "chat_template_kwargs": {"opening": "t8"}}]
    (tmp_path / "asked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job = generate(
        tmp_path / "tuned", "--chat", "--jsonl", "--prompt-file", tmp_path / "asked.jsonl"
    )
    prompts = [row["prompt_ids"] for row in rows_in(do_commands(tmp_path, [job])[0])]
    assert prompts == [[7, 2, 5, 23, 3], [8, 2, 5, 23, 3]]


def test_a_conversation_answers_each_line_at_once_and_forgets_its_oldest_turns(tiny):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    flags = generate(tiny, "--chat", "--system", "t9", "--max-new-tokens", 6)["arguments"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    messages = [{"role": "system", "content": "t9"}]
    with subprocess.Popen(
        ["timeout", "100", built("bin/vitpar"), *flags], text=True, **pipes
    ) as process:
        for turn in range(8):
            question = words(range(turn, turn + 4))
            messages.append({"role": "user", "content": question})
            while True:
                ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
                if len(ids) + 6 <= model.config.max_position_embeddings:
                    break
                del messages[1:3]
            answer = words(id for id in answer_of(model, ids, max_new_tokens=6) if id != 23)
            messages.append({"role": "assistant", "content": answer})
            process.stdin.write(f"\n{question}\r\n")
            process.stdin.flush()
            assert process.stdout.readline() == answer + "\n"
        rest, errors = process.communicate()
    assert (process.returncode, rest) == (0, "")
    assert "its oldest turn is left out" in errors


def test_smollm2_chats_with_the_tokens_of_transformers_and_streams_them(tmp_path):
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    for name in [*names, "model.safetensors"]:
        source = Path(hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", name)).parent
    conversations = [
        [("user", "What is the capital of France?")],
        [("system", "Answer briefly."), ("user", "Translate “coffee” ☕ into French.")],
        [("user", "My name is Ada."), ("assistant", "Hello!"), ("user", "What is my name?")],
    ]
    conversations = [[{"role": r, "content": c} for r, c in turns] for turns in conversations]
    lines = [json.dumps({"messages": messages}) + "\n" for messages in conversations[1:]]
    (tmp_path / "chats.jsonl").write_text("".join(lines))
    flags = ["--chat", "--prompt", conversations[0][0]["content"], "--max-new-tokens", 12]
    # Without the settings' end token, the end of the turn comes from the template alone.
    batch = ["--prompt-file", tmp_path / "chats.jsonl", "--ignore-generation-keys", "eos_token_id"]
    folder = tmp_path / "model"
    jobs = [convert(source, f"{folder}-run", "vitpar"), generate(folder, *flags, *batch, "--jsonl")]
    rows = rows_in(do_commands(tmp_path, jobs)[1])

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for row, messages in zip(rows, conversations, strict=True):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
        added = answer_of(model, ids, max_new_tokens=12)
        assert (row["prompt_ids"], row["ids"]) == (ids, added)
        assert row["text"] == tokenizer.decode(added, skip_special_tokens=True)
    assert rows[0]["finish"] == "end"

    # This answer would take minutes, and its start comes at once.
    endless = [*flags[:-1], 8000, "--min-new-tokens", 8000]
    command = [built("bin/vitpar"), *generate(folder, *endless)["arguments"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        start = os.read(process.stdout.fileno(), 10).decode()
        process.terminate()
    assert start
    assert rows[0]["text"].startswith(start)


def test_the_benchmarks_table_has_the_ratio_of_its_own_rates(tiny):
    flags = ["--model", tiny, "--rounds", 1, "--threads", 1, "--tokens", 3, "--batches", 2]
    output = run(sys.executable, ROOT / "bench/generate.py", *flags, "--precisions", "fp32").stdout
    (line,) = [line for line in output.splitlines() if line.startswith("| fp32")]
    _, batch, ours, theirs, speed, same = (cell.strip(" *x") for cell in line.split("|")[1:-1])
    assert (batch, same) == ("2", "2 of 2")
    assert float(speed) == pytest.approx(float(ours) / float(theirs), rel=0.01, abs=0.01)
