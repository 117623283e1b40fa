"""examples/launch/vit.sh and gpt.sh at a small size, with every variable."""

import json
import shlex
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from jobs import free_port, losses, need_program, started
from programs import ROOT, built, run

VIT = "VIT=TINY DATA=TOY factor=2 GBS=4 NUM_ITERS=2 SIZE=4"
GPT = "GPUS_PER_NODE=2 HIDDEN_SIZE=16 ATTENTION_HEADS=2 SEQ_LENGTH=8 VOCAB_SIZE=1k EXIT_INTERVAL=2"
SMALL_VIT = "--num-layers 2 --hidden-size 32 --ffn-hidden-size 32 --device cpu".split()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VITPAR_BIN_DIR", str(built("bin/vitpar").parent))


def script(name, variables, *flags):
    return ["env", *shlex.split(variables), ROOT / "examples/launch" / name, *flags]


def settings(name, variables):
    return yaml.safe_load(run(*script(name, variables, "--print-config")).stdout)


def changes(name, base, variables):
    before, after = settings(name, base), settings(name, f"{base} {variables}")
    return {key: after.get(key) for key in before | after if after.get(key) != before.get(key)}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SP=2", {"ulysses-size": 2}),
        ("SP=2 USP_ulysses=1", {"ulysses-size": 2}),
        ("SP=2 USP_ring=1 USP_ulysses=0", {"ring-size": 2}),
        ("SP=4 USP_hybrid=1", {"ulysses-size": 2, "ring-size": 2}),
        ("USP_hybrid='(1,4)'", {"ring-size": 4}),
        (
            "SIZE=2 GBS=0 MBS=3 GAS=2",
            {
                "nproc": 2,
                "global-batch-size": None,
                "micro-batch-size": 3,
                "gradient-accumulation-steps": 2,
            },
        ),
        ("NUM_ITERS=0", {"train-iters": None, "train-samples": 20_000_000}),
        (
            "factor=3 VIT3D=1 NUM_CHANNELS=2",
            {"img-h": 48, "img-w": 48, "img-d": 48, "num-channels": 2},
        ),
        (
            "VIT=LARGE+",
            {
                "num-layers": 24,
                "hidden-size": 1032,
                "ffn-hidden-size": 4096,
                "num-attention-heads": 24,
            },
        ),
        (
            "POS_ENCODING=1 GLOBAL_MEAN_POOLING=1",
            {"position-embedding-type": "sinusoidal", "pooling": "mean"},
        ),
        (
            "ZERO=3 MICS_SHARD_SIZE=2 ACT_CKPT=1",
            {"zero-stage": 3, "mics-shard-size": 2, "recompute-granularity": "full"},
        ),
        (
            "TP=2 TPSP=1 PP=2",
            {
                "tensor-model-parallel-size": 2,
                "sequence-parallel": True,
                "pipeline-model-parallel-size": 2,
            },
        ),
        ("fp16=1", {"fp16": True, "initial-loss-scale": 2048, "loss-scale-window": 500}),
        ("bf16=1 FA=1 drop_last_batch_with_GBS=1", {"bf16": True}),
        ("SAVE_DIR='a b'", {"save": "a b", "load": "a b", "save-interval": 2500}),
        (
            "POS_ENCODING=0 GLOBAL_MEAN_POOLING=0 PROFILE=0 fp16=False "
            "USP_ring=0 USP_hybrid=0 VIT3D=0 ZERO=0 SP=0",
            {},
        ),
    ],
)
def test_a_vit_variable_does_what_its_name_says(variables, expected):
    assert changes("vit.sh", VIT, variables) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            "GPUS_PER_NODE=3",
            {
                "nproc": 3,
                "pipeline-model-parallel-size": 3,
                "num-layers": 12,
                "global-batch-size": 9,
            },
        ),
        (
            "PIPELINE_SIZE=1 TP_SIZE=2 LAYERS=8 GLOBAL_BATCH_SIZE=6",
            {"pipeline-model-parallel-size": 1, "tensor-model-parallel-size": 2},
        ),
        (
            "MICRO_BATCH_SIZE=2 IMM_SIZE=24",
            {"micro-batch-size": 2, "global-batch-size": 12, "ffn-hidden-size": 24},
        ),
        ("VOCAB_SIZE=32k EVAL_INTERVAL=7", {"vocab-size": 32000, "eval-interval": 7}),
        (
            "ZERO_BUBBLE_TIMER_START=1 ZERO_BUBBLE_TIMER_END=2",
            {
                "zero-bubble-pipeline-timers-start-iter": 1,
                "zero-bubble-pipeline-timers-end-iter": 2,
            },
        ),
        ("FP32=1", {"fp16": None}),
        (
            "VOCAB_PARALLEL=1 INTERLACED_SCHEDULE=1",
            {"enable-vocab-parallel": True, "use-interlaced-schedule": True},
        ),
        (
            "VOCAB_PARALLEL=1 FB_SPLIT=1",
            {"enable-vocab-parallel": True, "disable-backward-fusion": True},
        ),
        (
            "ENABLE_LAYER_REDISTRIBUTION=1 FINAL_STAGE_LAYERS=0",
            {"enable-layer-redistribution": True, "final-stage-num-layers": 0},
        ),
        (
            "DATA_PATH=c4 TOKENIZER_MODEL=m",
            {
                "mock-data": None,
                "data-path": ["c4"],
                "split": "98,2,0",
                "tokenizer-type": "GPTSentencePieceTokenizer",
                "tokenizer-model": "m",
            },
        ),
        ("FP32=0 PROFILED=0 VOCAB_PARALLEL=0 FB_SPLIT=0 ENABLE_LAYER_REDISTRIBUTION=0", {}),
    ],
)
def test_a_gpt_variable_does_what_its_name_says(variables, expected):
    assert changes("gpt.sh", GPT, variables) == expected


@pytest.mark.parametrize(
    "wrong",
    ["VIT=NONE", "DATA=x", "SP=2x", "USP_ring=1 USP_hybrid=1", "SP=2 USP_hybrid=2,2", "GBS=0"],
)
def test_a_wrong_variable_is_refused(wrong):
    done = run(*script("vit.sh", f"{VIT} {wrong}"), check=False)
    assert (done.returncode, done.stderr[:6]) == (2, "error:")


def test_flags_override_a_script_in_any_form():
    flags = ["--train-iters", 5, "--bf16", "--data-path", "mine", "--print-config"]
    chosen = yaml.safe_load(run(*script("gpt.sh", f"{GPT} WORLD_SIZE=2", *flags)).stdout)
    assert (chosen["train-iters"], chosen["bf16"], chosen["data-path"]) == (5, True, ["mine"])


def test_the_vit_script_trains_and_logs():
    logging = "PROFILE=1 LOG_COMMS=1 PROF_FLOPS=1 LOG_RESULTS=1 LOG_DIR=out WANDB_MODE=offline"
    output = run(
        *script("vit.sh", f"{VIT} SP=4 USP_hybrid=1 VIT3D=1 ZERO=3 {logging}", *SMALL_VIT)
    ).stdout
    assert "2 ring x 2 Ulysses" in output
    assert "all_to_all" in output
    assert "layers.*.mlp.up" in output
    assert json.loads(Path("out/results.jsonl").read_text())["iterations"] == 10
    assert len(list(Path().glob("trace_vit/*/trace.json"))) == 1
    assert len(list(Path().glob("wandb/offline-run-*"))) == 1


def test_the_vit_script_reads_cifar_under_another_launcher():
    for index in range(8):
        path = Path(f"CIFAR10/train/{index % 2}/{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((32, 32, 3), 30 * index, np.uint8)).save(path)
    launcher = f"LAUNCHER='{need_program('mpiexec.mpich')} -n 2'"
    output = run(*script("vit.sh", f"{VIT} DATA=CIFAR {launcher}", *SMALL_VIT)).stdout
    assert "65 tokens per sample, 8 training samples\nranks: 2 " in output


def test_the_gpt_script_gives_one_run_on_one_node_and_on_two():
    variables = f"{GPT} VOCAB_PARALLEL=1 FP32=1 EXIT_INTERVAL=23"
    run(*script("gpt.sh", f"{variables} PROFILED=1 AIP_RUN_NAME=mine", "--metrics-file", "one"))
    assert "S of rank 1" in Path("mine.json").read_text()
    variables += f" GPUS_PER_NODE=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()}"
    with ExitStack() as stack:
        commands = [
            script("gpt.sh", f"{variables} RANK={n}", "--metrics-file", "two") for n in range(2)
        ]
        nodes = [stack.enter_context(started(Path(f"{n}.log"), *c)) for n, c in enumerate(commands)]
        assert [node.wait(120) for node in nodes] == [0, 0]
    assert losses(Path("two")) == losses(Path("one"))
