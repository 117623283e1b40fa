"""Models that start in vitpar, from drawn flags or a preset, as transformers reads their export."""

import json
import random

import pytest
import tokenizers
import torch
import transformers

from draw_model import ANY_WIDTH, LIKE_LLAMA
from draw_tokenizer import BYTE_LETTERS, numbered
from programs import hub_file
from test_folders import probe

RUN = "--mock-data --lr 1 --train-iters 1 --global-batch-size 1"
LLAMA = """--num-layers 3 --hidden-size 16 --ffn-hidden-size 10 --num-attention-heads 4 --swiglu
    --num-query-groups 2 --normalization RMSNorm --position-embedding-type rope --seq-length 12
    --vocab-size 260 --rotary-base 50"""
SCALINGS = [
    "--rotary-seq-len-interpolation-factor 3",
    "--use-rope-scaling --rope-original-max-position-embeddings 16",
    "--position-embedding-type yarn --rotary-scaling-factor 4"
    " --yarn-original-max-position-embeddings 32",
]
PLAIN = "--disable-bias-linear"
# Flags, and the model type that they are exported as.
MODELS = {
    f"{PLAIN} --kv-channels 6": "llama",
    "--disable-bias-mlp --untie-embeddings-and-output-weights": "llama",
    "--disable-bias-attention --add-qkv-bias": "llama",
    f"{PLAIN} --window-size -1,0": "llama",
    f"{PLAIN} --kv-channels 6 --hidden-size 18": "mistral",
    f"{PLAIN} --window-size 2,0": "mistral",
    f"{PLAIN} --window-size 2,0 --window-attn-skip-freq 2": "ministral",
    f"{PLAIN} --add-qkv-bias": "qwen2",
    f"{PLAIN} --add-qkv-bias --window-size 3,0 --window-attn-skip-freq [1,0,1]": "qwen2",
    f"{PLAIN} --qk-layernorm": "qwen3",
    f"{PLAIN} --qk-layernorm --add-qkv-bias --kv-channels 8 --window-size 4,0": "qwen3",
    f"{PLAIN} --no-rope-freq 3": "smollm3",
    f"{PLAIN} --no-rope-freq [1,0,0] --add-qkv-bias --window-size 2,0": "smollm3",
    "--window-size 2,0": "smollm3",
    f"{PLAIN} --num-experts 4": "mixtral",
    f"{PLAIN} --num-experts 3 --moe-ffn-hidden-size 6 --window-size 2,0": "mixtral",
    f"{PLAIN} --num-experts 4 --qk-layernorm --moe-layer-freq 2 --kv-channels 8": "qwen3_moe",
    f"{PLAIN} --num-experts 5 --qk-layernorm --moe-router-pre-softmax --moe-ffn-hidden-size 4"
    " --moe-router-topk 3 --window-size 3,0": "qwen3_moe",
    "--swiglu=false --normalization LayerNorm --num-query-groups 4": "gpt_neox",
}
REFUSED = {
    f"{PLAIN} --num-experts 4 --moe-layer-freq 2": "--moe-layer-freq 2",
    f"{PLAIN} --num-experts 4 --moe-router-score-function sigmoid": (
        "--moe-router-score-function sigmoid"
    ),
    f"{PLAIN} --qk-layernorm --no-rope-freq 2": "--no-rope-freq 2",
    "--qk-layernorm": "--qk-layernorm",
    f"{PLAIN} --rotary-percent 0.5 --window-size 2,0": "--rotary-percent 0.5",
}
# The counts of the published weights.
PARAMETERS = {
    "llama2-7b": 6_738_415_616,
    "llama2-13b": 13_015_864_320,
    "llama2-70b": 68_976_648_192,
    "llama3-8b": 8_030_261_248,
    "llama3-70b": 70_553_706_496,
    "llama3.1-8b": 8_030_261_248,
    "llama3.1-70b": 70_553_706_496,
    "llama3.1-405b": 405_853_388_800,
    "llama3.2-1b": 1_235_814_400,
    "llama3.2-3b": 3_212_749_824,
    "llama3.3-70b": 70_553_706_496,
    "smollm2-135m": 134_515_008,
    "smollm2-360m": 361_821_120,
    "smollm2-1.7b": 1_711_376_384,
    "smollm3-3b": 3_075_098_624,
    "qwen2-0.5b": 494_032_768,
    "qwen2-1.5b": 1_543_714_304,
    "qwen2-7b": 7_615_616_512,
    "qwen2-72b": 72_706_203_648,
    "qwen2.5-0.5b": 494_032_768,
    "qwen2.5-1.5b": 1_543_714_304,
    "qwen2.5-3b": 3_085_938_688,
    "qwen2.5-7b": 7_615_616_512,
    "qwen2.5-14b": 14_770_033_664,
    "qwen2.5-32b": 32_763_876_352,
    "qwen2.5-72b": 72_706_203_648,
    "qwen3-0.6b": 596_049_920,
    "qwen3-1.7b": 1_720_574_976,
    "qwen3-4b": 4_022_468_096,
    "qwen3-8b": 8_190_735_360,
    "qwen3-14b": 14_768_307_200,
    "qwen3-32b": 32_762_123_264,
    "mistral-7b-v0.1": 7_241_732_096,
    "mistral-7b-v0.2": 7_241_732_096,
    "mistral-7b-v0.3": 7_248_023_552,
    "mistral-nemo": 12_247_782_400,
    "mixtral-8x7b": 46_702_792_704,
    "qwen3-30b-a3b": 30_532_122_624,
}
IDS = torch.randint(260, (2, 12), generator=torch.Generator().manual_seed(0))


def probe_flags(root, commands):
    folders = [root / str(index) for index in range(len(commands))]
    for folder, flags in zip(folders, commands, strict=True):
        folder.mkdir()
        (folder / "flags.json").write_text(json.dumps(f"{RUN} {flags}".split()))
        torch.save(IDS, folder / "in.pt")
    return list(zip(folders, probe(folders), strict=True))


@torch.no_grad()
def assert_exported_as(model_type, folder, result):
    assert "refused" not in result, result["refused"]
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "exported", output_loading_info=True, **ANY_WIDTH
    )
    assert model.config.model_type == model_type, folder
    assert not any(loading.values()), folder
    assert (model(IDS).logits - torch.load(folder / "logits.pt")).abs().max() < 1e-5, folder


def test_a_model_is_exported_in_a_family_that_computes_the_same(tmp_path):
    assert set(LIKE_LLAMA) <= set(MODELS.values())
    rng = random.Random(0)
    commands = [f"{LLAMA} {flags} {rng.choice(['', *SCALINGS])}" for flags in [*MODELS, *REFUSED]]
    cases = probe_flags(tmp_path, commands)
    for model_type, case in zip(MODELS.values(), cases, strict=False):
        assert_exported_as(model_type, *case)
    for flag, (_, result) in zip(REFUSED.values(), cases[len(MODELS) :], strict=True):
        assert f"but for {flag}." in result["refused"]


def test_a_model_is_exported_as_qwen_2_only_with_a_tokenizer_like_its_own(tmp_path):
    """In a Qwen 2 folder, transformers normalizes the text whatever tokenizer.json says."""
    vocabulary = numbered(BYTE_LETTERS.values())
    transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path / "qwen")
    file = tmp_path / "qwen/tokenizer.json"
    flags = f"{LLAMA} {PLAIN} --add-qkv-bias --tokenizer-type"
    own, other = probe_flags(
        tmp_path, [f"{flags} HFTokenizer --tokenizer-model {file}", f"{flags} Byte"]
    )
    assert_exported_as("qwen2", *own)
    assert_exported_as("llama", *other)
    assert "Qwen's rules" in other[1]["exported"]
    text = "cafe\u0301 12"
    expected = [tokenizers.Tokenizer.from_file(str(file)).encode(text).ids, list(text.encode())]
    for (folder, _), ids in zip([own, other], expected, strict=True):
        assert transformers.AutoTokenizer.from_pretrained(folder / "exported").encode(text) == ids


@pytest.fixture(scope="module")
def presets(tmp_path_factory):
    commands = [f"--preset {name} --dry-run" for name in PARAMETERS]
    cases = probe_flags(tmp_path_factory.mktemp("presets"), commands)
    return {name: result for name, (_, result) in zip(PARAMETERS, cases, strict=True)}


def test_a_preset_has_the_parameters_of_the_published_model(presets):
    for name, result in presets.items():
        assert "refused" not in result, result["refused"]
        config = transformers.AutoConfig.for_model(**result["config"])
        with torch.device("meta"):
            theirs = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
        assert result["parameters"] == theirs == PARAMETERS[name], name


def test_a_preset_has_the_published_config(presets):
    file = hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    theirs = transformers.AutoConfig.from_pretrained(file).to_dict()
    keys = presets["smollm2-135m"]["config"]
    ours = transformers.AutoConfig.for_model(**keys).to_dict()
    for key in {*keys, "rope_parameters"} - {"rope_theta"}:
        assert ours[key] == theirs[key], key
