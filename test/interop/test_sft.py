"""Chat templates and `--sft`, against transformers' `apply_chat_template` and `Trainer`."""

import datetime
import json
import random
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers

from programs import ROOT, built, hub_file, metrics_rows, need_data, run
from test_tokenizers import convert, do_commands, do_jobs, save_llama, vitpar

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = """llama2 llama3 llama3_1 llama3_1_v2 llama3_2 smollm2 smollm3 qwen2 qwen2_5 qwen3
    qwen3_instruct_2507 mistral mistral_v3 mistral_7b_v0_3 mistral_nemo""".split()
ENDS = ["</s>", "<|im_end|>", "<|eot_id|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


PARAMETERS = {"type": "object", "properties": {"z": {"type": "number", "default": 1.0}, "a": {}}}
FUNCTION = {"name": "look", "description": 'It\'s "é" <b>\n\u200b😀', "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "abcdefghi", "function": {"name": "look", "arguments": {"z": 2e-7, "a": [None, "é"]}}}
ROWS = [
    {"messages": [said("user", "\u00a0 Hi there\x1c "), said("assistant", "Hello, wörld \n")]},
    {
        "messages": [
            said("system", "Be brief."),
            said("user", "One?"),
            said("assistant", "<think>\nHm.\n</think>\n\nIt is one."),
            said("user", "Two?"),
            said("assistant", "It is two.", reasoning="Well."),
        ]
    },
    {
        "messages": [said("user", "One?"), said("assistant", "1")] * 3,
        "chat_template_kwargs": {"enable_thinking": False},
    },
    {
        "messages": [
            said("user", "Look it up."),
            said("assistant", None, tool_calls=[CALL]),
            said("tool", "22", tool_call_id="abcdefghi"),
            said("assistant", "It is 22."),
        ],
        "tools": TOOLS,
    },
]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def passages_in(result):
    """Each printed part of a row, as its ids and which of them are trained."""
    parts = re.split(r"^--- .*\n", result["output"], flags=re.MULTILINE)[1:]
    tokens = [re.findall(r"^([* ]) +(\d+)", part, flags=re.MULTILINE) for part in parts]
    return [([int(id) for _, id in one], [mark == "*" for mark, _ in one]) for one in tokens]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny Llama with no chat template, whose tokenizer merges words with their spaces."""
    path = tmp_path_factory.mktemp("base")
    bpe = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<|im_start|>", *ENDS]
    bpe.train_from_iterator([json.dumps(ROWS) * 2], vocab_size=400, special_tokens=special)
    bpe.save(str(path / "tokenizer.json"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(path / "tokenizer.json"), bos_token="<s>", eos_token="</s>"
    ).save_pretrained(path)
    save_llama(path, 400, max_position_embeddings=131072, eos_token_id=2)
    return path


def show(folder, rows, template, *lines):
    flags = ["--sft", "--tokenizer-type", "HFTokenizer", "--tokenizer-model", folder]
    flags += ["--chat-template", template]
    return vitpar("inspect", rows, *flags, "--row", *lines)


def exchanges_of(tokenizer, template, row):
    """For each answer, transformers' prompt for it, and its text of the conversation so far."""
    options = {"tools": row.get("tools"), **row.get("chat_template_kwargs", {})}
    options |= {"chat_template": template, "tokenize": False}
    return [
        (
            tokenizer.apply_chat_template(
                row["messages"][:i], add_generation_prompt=True, **options
            ),
            tokenizer.apply_chat_template(row["messages"][: i + 1], **options),
        )
        for i, message in enumerate(row["messages"])
        if message["role"] == "assistant"
    ]


def test_each_answer_follows_the_prompt_of_its_family(folder, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=lambda: datetime.datetime(2024, 7, 26))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
    templates = need_data("chat-templates")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = write_rows(tmp_path / "rows.jsonl", ROWS)
    cases = [(name, line) for name in FAMILIES for line in range(len(ROWS))]
    jobs = [show(folder, rows, templates / f"{name}.jinja", line + 1) for name, line in cases]
    compared = 0
    for (name, line), result in zip(cases, do_jobs(tmp_path, jobs), strict=True):
        template = (templates / f"{name}.jinja").read_text()
        if ("tools" in ROWS[line] and "tool_calls" not in template) or (
            name == "mistral_v3" and ROWS[line]["messages"][0]["role"] == "system"
        ):
            assert result["status"] == 2, (name, line)
            assert f"line {line + 1}: " in result["errors"]
            continue
        assert result["status"] == 0, (name, line, result)
        found = []
        for ids, marks in passages_in(result):
            assert ids == tokenizer(tokenizer.decode(ids), add_special_tokens=False).input_ids
            runs = re.finditer("1+", "".join(str(int(mark)) for mark in marks))
            found += [(ids[: one.start()], ids[one.start() : one.end()]) for one in runs]
        expected = exchanges_of(tokenizer, template, ROWS[line])
        for (before, answer), (prompt, whole) in zip(found, expected, strict=True):
            assert tokenizer.decode(before) == prompt, (name, line)
            # The answer is all that follows the prompt's last line, up to the end of the turn.
            opening = prompt[-7:] if name.startswith(("llama2", "mistral")) else prompt
            rest = whole[whole.rindex(opening) + len(opening) :] if opening in whole else None
            rest = rest or whole[len(prompt) :]
            end = min(rest.index(token) + len(token) for token in ENDS if token in rest)
            assert tokenizer.decode(answer) == rest[:end], (name, line)
            compared += 1
    assert compared > 90


@pytest.mark.parametrize("legacy", [False, True])
def test_rows_have_the_ids_of_a_tokenizer_that_marks_spaces(legacy, tmp_path):
    bpe = tokenizers.SentencePieceBPETokenizer()
    bpe.train_from_iterator(["[INST] one two [/INST]"] * 2, special_tokens=["<unk>", "<s>", "</s>"])
    model = json.loads(bpe.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = transformers.LlamaTokenizer(
        model["vocab"], merges, legacy=legacy, add_bos_token=True
    )
    tokenizer.save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}{{ bos_token ~ '[INST] ' ~ m.content ~ ' [/INST]' "
        "if m.role == 'user' else ' ' ~ m.content ~ eos_token }}{% endfor %}"
    )
    messages = [said("user", "one one"), said("assistant", "two two")] * 2
    rows = [{"messages": messages}, {"prompt": "one one ", "completion": "two two"}]
    rows = write_rows(tmp_path / "rows.jsonl", rows)
    talk, pair = passages_in(do_commands(tmp_path, [show(tmp_path, rows, template, 1, 2)])[0])
    assert (
        talk[0]
        == tokenizer.apply_chat_template(messages, chat_template=template.read_text()).input_ids
    )
    assert pair[0] == tokenizer("one one two two</s>").input_ids
    for (ids, marks), answers in ((talk, 2), (pair, 1)):
        trained = [id for id, mark in zip(ids, marks, strict=True) if mark]
        assert tokenizer.convert_ids_to_tokens(trained) == ["▁two", "▁two", "</s>"] * answers


ATOMS = ["1", "0", "-2", "2.5", "'a b'", "''", "' É,x\\n'", "none", "true", "u", "messages"]
ATOMS += ["messages[0]", "[1,'a']", "(1,)", "{'b':1,'a':[]}", "tools", "[]"]
OPERATORS = "+ - * / // % ~ == != < >= in and or".split()
FILTERS = """trim length string list first last items|list dictsort tojson tojson(indent=2) upper
    tojson(true,sort_keys=true) default('d') default(1,true) join(',') replace('a','bb') select|list
    reject('string')|list map('string')|list selectattr('role','eq','user')|list""".split()
TESTS = "defined none string mapping iterable sequence number boolean true false odd".split()
SUFFIXES = """.role .0 [-1] [5] ['role'] [1:] [::-1] [-9:9:2] .strip() .lstrip('a') .split()
    .split(',') .split(none,1) .get('b') .get('z',3) .items()|list .endswith(('b','x'))""".split()


def draw_expression(rng, depth):
    if depth == 0:
        return rng.choice(ATOMS)
    a, b, c = (draw_expression(rng, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [
            f"({a} {rng.choice(OPERATORS)} {b})",
            f"{a} {rng.choice(['+', '~', '*', 'and', 'or'])} {b}",
            f"(not {a})",
            f"({a} if {b} else {c})",
            f"{a}|{rng.choice(FILTERS)}",
            f"({a} is {rng.choice(['', 'not '])}{rng.choice(TESTS)})",
            f"({a}){rng.choice(SUFFIXES)}",
        ]
    )


def draw_statement(rng, depth):
    def sign():
        return rng.choice(["", "", "-", "+"])

    def tag(text):
        return f"{{%{sign()} {text} {sign()}%}}"

    def body():
        return "".join(draw_statement(rng, depth - 1) for _ in range(rng.randrange(4) * depth > 0))

    loop = rng.choice(["[]", "[1, 2]", "'abc' if i != 'b'"])
    step = rng.choice(["{{ loop.index }}{{ loop.last }}{{ loop.previtem }}", tag("break"), ""])
    return rng.choice(
        [
            rng.choice(["\n", "  ", "\n  ", "x", " y\n", "\t\r\n"]) * 2,
            f"\n  {{#{sign()} note {sign()}#}}\n",
            "{{- v }} {{ v -}} ",
            tag("set v = v ~ 'k'") + "\n",
            f" {tag('if v')}\n{body()}{tag('elif 0')}{tag('else')} {body()}\n {tag('endif')}\n",
            f"{tag('for i in ' + loop)}{body()}{step}{tag('else')}e{tag('endfor')}{{{{ v }}}}",
            f"{tag('set v')}{body()}{tag('endset')}",
            f"{tag('generation')}{body()}{tag('endgeneration')}",
            "{% set n = namespace(a=1) %}{% for _ in 'ab' %}{% set n.a = n.a + 1 %}{% endfor %}"
            "{{ twice(n.a) }}{{ twice(b=v, a=0) }}",
        ]
    )


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_drawn_templates_render_as_in_jinja_or_are_refused(folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    row = {"messages": [said("user", "Q"), said("assistant", "A")], "tools": TOOLS}
    rows = write_rows(tmp_path / "rows.jsonl", [row])
    cases, jobs = [], []
    for seed in range(400):
        rng = random.Random(seed)
        drawn = "{{ " + draw_expression(rng, 3) + " }}"
        if seed % 3 == 0:
            drawn = "".join(draw_statement(rng, 2) for _ in range(4))
        template = (
            "{% macro twice(a, b='!') %}{{ a }}{{ a }}{{ b }}{{ v }}{% endmacro %}"
            "{% set all = messages %}{% set messages = all[:1] %}"
            "{{ tools[0].function.name }}"  # a template that leaves the tools out is refused
            f"<s>{drawn}<s>{{{{ 'A</s>' if all[1] }}}}"
        )
        try:
            cases.append((drawn, exchanges_of(tokenizer, template, row)[0][1]))
        except Exception:  # any of Python's errors may end a template
            cases.append((drawn, None))
        (tmp_path / f"{seed}.jinja").write_bytes(template.encode())
        jobs.append(show(folder, rows, tmp_path / f"{seed}.jinja", 1))
    compared = 0
    for (drawn, text), result in zip(cases, do_jobs(tmp_path, jobs), strict=True):
        assert result["status"] in (0, 2), (drawn, result)
        if result["status"] == 0:
            assert tokenizer.decode(passages_in(result)[0][0]) == text, drawn
            compared += 1
    assert compared >= 0.93 * sum(text is not None for _, text in cases) > 250


def test_a_base_model_keeps_the_template_that_it_was_given(folder, tmp_path):
    template = tmp_path / "chatml.jinja"
    template.write_text(CHATML)
    rows = write_rows(tmp_path / "rows.jsonl", [*ROWS[:3], {"prompt": "One?", "completion": "1"}])
    base, tuned, exported = (tmp_path / name for name in ("base", "tuned", "exported"))
    do_commands(tmp_path, [convert(folder, base, "vitpar")])
    flags = ["--pretrained-checkpoint", base, "--sft", "--data-path", rows, "--save", tuned]
    flags += ["--chat-template", template, "--global-batch-size", 1, "--train-epochs", 2]
    log = run(built("bin/pretrain_gpt"), *flags, "--lr", 1e-3, "--device", "cpu")
    assert "samples of 2048 tokens" in log.stdout + log.stderr
    template.unlink()
    _, shown = do_commands(
        tmp_path, [convert(tuned, exported, "hf"), vitpar("inspect", tuned, "--row", 1, 4)]
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    assert tokenizer.chat_template == CHATML
    assert tokenizer.eos_token == "<|im_end|>"
    assert transformers.AutoConfig.from_pretrained(exported).eos_token_id == tokenizer.eos_token_id
    assert (
        passages_in(shown)[0][0]
        == tokenizer.apply_chat_template(ROWS[0]["messages"]).input_ids[:-1]
    )
    assert passages_in(shown)[1][0][-1] == tokenizer.eos_token_id


def readme_flags():
    text = (ROOT / "README.md").read_text().replace("\\\n", " ")
    return shlex.split(re.search(r"pretrain_gpt (--.* --sft .*)", text)[1], comments=True)


def labelled(tokenizer, messages):
    ids = tokenizer.apply_chat_template(messages).input_ids
    opening = tokenizer("<|im_start|>assistant\n").input_ids
    labels, is_answer = [], False
    for at, token in enumerate(ids):
        is_answer = is_answer or ids[:at][-len(opening) :] == opening
        labels.append(token if is_answer else -100)
        is_answer = is_answer and token != tokenizer.eos_token_id
    return {"input_ids": ids, "labels": labels}


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


def test_the_readme_fine_tunes_smollm2_as_trainer_does(tmp_path):
    steps = 3  # of the README's run
    for name in ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]:
        hub_file(MODEL, name)
    hub_file(MODEL, "model.safetensors")
    source = Path(hub_file(MODEL, "config.json")).parent
    flags = readme_flags()
    place = {}
    for flag, root in (
        ("--pretrained-checkpoint", tmp_path),
        ("--save", tmp_path),
        ("--data-path", ROOT),
    ):
        place[flag] = flags[flags.index(flag) + 1] = root / flags[flags.index(flag) + 1]
    tuned, metrics = place["--save"], tmp_path / "metrics.jsonl"
    do_commands(tmp_path, [convert(source, place["--pretrained-checkpoint"], "vitpar")])
    more = ["--device", "cpu", "--exit-interval", steps, "--metrics-file", metrics]
    run(built("bin/pretrain_gpt"), *flags, *more, timeout=600)
    question = "When does the seed library open?"
    ask = ["--chat", "--prompt", question, "--temperature", 0, "--max-new-tokens", 16, "--jsonl"]
    summary, _, answer, *iterations = do_commands(
        tmp_path,
        [
            vitpar("inspect", *flags),
            convert(tuned, tmp_path / "exported", "hf"),
            vitpar("generate", "--load", tuned, "--device", "cpu", *ask),
            *(vitpar("inspect", tuned, "--iteration", step + 1) for step in range(steps)),
        ],
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    rows = place["--data-path"].read_text().splitlines()
    rows = [labelled(tokenizer, json.loads(row)["messages"]) for row in rows]
    assert f"train: {len(rows)} rows" in summary["output"]
    value = {
        flag: float(flags[flags.index(flag) + 1])
        for flag in ("--lr", "--train-epochs", "--global-batch-size")
    }
    samples = int(re.search(r"of (\d+) samples", summary["output"])[1]) * value["--train-epochs"]
    batches = [
        [rows[int(line) - 1] for line in re.findall(r", line (\d+):", shown["output"])]
        for shown in iterations
    ]

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == steps

    pad = transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32),
        transformers.TrainingArguments(
            tmp_path / "trainer",
            per_device_train_batch_size=1,  # an item is all the rows of an iteration
            max_steps=int(-(-samples // value["--global-batch-size"])),
            learning_rate=value["--lr"],
            weight_decay=0.01,
            logging_steps=1,
            save_strategy="no",
            remove_unused_columns=False,
            use_cpu=True,
        ),
        data_collator=lambda items: pad(items[0]),
        train_dataset=Batches(batches),
        callbacks=[Stop()],
    )
    trainer.train()
    theirs = [row["loss"] for row in trainer.state.log_history if "loss" in row]
    ours = [row["loss"] for row in metrics_rows(metrics, "train")]
    assert len(ours) == steps
    assert ours == pytest.approx(theirs, abs=1e-3)

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "exported")
    prompt = tokenizer.apply_chat_template(
        [said("user", question)], add_generation_prompt=True, return_tensors="pt"
    )
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=16)
    assert json.loads(answer["output"])["ids"] == ids[0, prompt.input_ids.shape[1] :].tolist()
    shutil.rmtree(tmp_path)  # gigabytes


def test_a_template_gets_the_models_own_special_tokens(folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder, extra_special_tokens={"eot_token": "<|eot_id|>"}
    )
    tokenizer.save_pretrained(tmp_path / "model")
    template = tmp_path / "template.jinja"
    template.write_text(CHATML.replace("<|im_end|>", "{{ eot_token }}"))
    rows = write_rows(tmp_path / "rows.jsonl", ROWS)
    [(ids, _)] = passages_in(do_jobs(tmp_path, [show(tmp_path / "model", rows, template, 1)])[0])
    [(_, text)] = exchanges_of(tokenizer, template.read_text(), ROWS[0])
    assert text.count("<|eot_id|>") == 2
    assert tokenizer.decode(ids).strip() == text.strip()
