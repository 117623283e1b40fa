// The presets: model sizes and training recipes.

#include <fmt/ranges.h>

#include "presets.h"

namespace vitpar::config {
namespace {

std::string joined(std::initializer_list<std::string_view> parts) {
  return fmt::to_string(fmt::join(parts, ""));
}

// The settings of Llama and all its relatives, followed by a family's own. They are spelled as an
// import spells them, so that a preset agrees with its model's checkpoint.
std::string like_llama(std::string_view own) {
  return joined({R"(
normalization: RMSNorm
swiglu: true
disable-bias-attention: true
disable-bias-mlp: true
position-embedding-type: rope
hidden-dropout: 0
attention-dropout: 0)",
                 own});
}

// The sizes in which every such family's models differ, followed by a family's own columns.
std::vector<std::string_view> sizes_and(std::vector<std::string_view> own) {
  own.insert(own.begin(), {"num-layers", "hidden-size", "ffn-hidden-size", "num-attention-heads",
                           "num-query-groups"});
  return own;
}

constexpr std::string_view kUntied = "untie-embeddings-and-output-weights";

// What Qwen 3's dense models have in common with its mixture of experts.
constexpr std::string_view kQwen3 = R"(
kv-channels: 128
qk-layernorm: true
norm-epsilon: 1e-6
rotary-base: 1000000
seq-length: 4096
max-position-embeddings: 40960
vocab-size: 151936)";

// What the small presets have in common with their Muon forms.
constexpr std::string_view kTinyGpt = R"(
num-layers: 4
hidden-size: 128
num-attention-heads: 4
disable-bias-linear: true
disable-bias-norm: true
hidden-dropout: 0
attention-dropout: 0
seq-length: 64
split: 90,10,0
global-batch-size: 12
lr-decay-style: cosine
adam-beta2: 0.99
weight-decay: 0.1
eval-interval: 500
eval-iters: 100)";

constexpr std::string_view kTinyVit = R"(
num-layers: 4
hidden-size: 64
num-attention-heads: 4
hidden-dropout: 0
attention-dropout: 0
init-method-std: 0.07  # about torch.nn.Linear's at this width, which learns faster than 0.02
patch-dim: 7
decoder-num-layers: 2
decoder-hidden-size: 64
decoder-num-attention-heads: 4
global-batch-size: 128
weight-decay: 0.05
eval-interval: 500
eval-iters: -1)";

// docs/muon.md has what each of these gains.
constexpr std::string_view kModernBlock = R"(
qk-layernorm: true
activation: squared-relu
output-init-std: 0)";

constexpr std::string_view kMuon = R"(
optimizer: muon
muon-momentum: 0.95
muon-nesterov: true)";

}  // namespace

// A recipe gives a global batch, so that it is the same run on any number of ranks.
std::span<const PresetFamily> all_presets() {
  static const std::vector<PresetFamily> kFamilies{
      {"gpt-tiny",
       Program::gpt,
       "A GPT of 0.8M parameters and a recipe that learns a text file in minutes on a CPU.",
       joined({kTinyGpt, R"(
train-iters: 2000
lr: 1e-3
min-lr: 1e-4
lr-warmup-iters: 100
)"}),
       {},
       "gpt-tiny"},
      {"gpt-tiny-muon",
       Program::gpt,
       "gpt-tiny with Muon and a modern block, which reach a lower loss in under a third of the "
       "steps.",
       joined({kTinyGpt, kModernBlock, kMuon, R"(
muon-extra-scale-factor: 0.2
position-embedding-type: rope
untie-embeddings-and-output-weights: true
train-iters: 600
lr: 3e-3
min-lr: 3e-4
lr-warmup-iters: 20
)"}),
       {},
       "gpt-tiny-muon"},
      {"gpt2-muon",
       Program::gpt,
       "GPT-2 124M with Muon and a modern block, after the fifth record of the NanoGPT speedrun: "
       "2.7 billion tokens.",
       joined({kModernBlock, kMuon, R"(
muon-extra-scale-factor: 0.1
position-embedding-type: rope
num-layers: 12
hidden-size: 768
num-attention-heads: 6
normalization: RMSNorm
disable-bias-linear: true
hidden-dropout: 0
attention-dropout: 0
seq-length: 1024
vocab-size: 50257
bf16: true
global-batch-size: 512
micro-batch-size: 16
train-iters: 5100
lr: 3.6e-3
lr-decay-style: WSD
lr-wsd-decay-style: linear
lr-wsd-decay-fraction: 0.284
adam-beta2: 0.95
weight-decay: 0
)"}),
       {},
       "gpt2-muon"},
      {"gpt2",
       Program::gpt,
       "GPT-2's models, without a recipe.",
       R"(
activation: gelu-tanh
seq-length: 1024
vocab-size: 50257
)",
       {"num-layers", "hidden-size", "num-attention-heads"},
       R"(
gpt2        12  768 12
gpt2-medium 24 1024 16
gpt2-large  36 1280 20
gpt2-xl     48 1600 25
)"},
      {"opt-*",
       Program::gpt,
       "OPT's models with metaseq's recipe: 300 billion tokens in fp16.",
       R"(
activation: relu
embedding-dropout: 0
init-method-std: 0.006
seq-length: 2048
vocab-size: 50272
train-samples: 146484375
lr-warmup-samples: 183105
adam-beta2: 0.95
weight-decay: 0.1
seed: 1
fp16: true
initial-loss-scale: 4
min-loss-scale: 0.03125
loss-scale-window: 256
zero-stage: 2
)",
       {"num-layers", "hidden-size", "num-attention-heads", "global-batch-size", "micro-batch-size",
        "lr", "min-lr"},
       R"(
opt-125m   12    768  12   256  8    6e-4    6e-5
opt-350m   24   1024  16   256  8    3e-4    3e-5
opt-760m   24   1536  16   256  4  2.5e-4  2.5e-5
opt-1.3b   24   2048  32   512  4    2e-4    2e-5
opt-2.7b   32   2560  32   512  4  1.6e-4  1.6e-5
opt-6.7b   32   4096  32  1024  2  1.2e-4  1.2e-5
opt-13b    40   5120  40  2048  2    1e-4    1e-5
opt-30b    48   7168  56  2048  2    1e-4    1e-5
opt-66b    64   9216  72  1024  1    8e-5    8e-6
opt-175b   96  12288  96  1024  1    3e-5    3e-6
)"},
      {"llama2-*", Program::gpt, "Llama 2's models, without a recipe.", like_llama(R"(
untie-embeddings-and-output-weights: true
seq-length: 4096
max-position-embeddings: 4096
vocab-size: 32000
)"),
       sizes_and({}), R"(
llama2-7b   32 4096 11008 32 32
llama2-13b  40 5120 13824 40 40
llama2-70b  80 8192 28672 64  8
)"},
      {"llama3-*", Program::gpt, "Llama 3's models, without a recipe.", like_llama(R"(
untie-embeddings-and-output-weights: true
rotary-base: 500000
seq-length: 8192
max-position-embeddings: 8192
vocab-size: 128256
)"),
       sizes_and({}), R"(
llama3-8b   32 4096 14336 32 8
llama3-70b  80 8192 28672 64 8
)"},
      {"llama3.*", Program::gpt, "The text models of Llama 3.1, 3.2 and 3.3, without a recipe.",
       like_llama(R"(
rotary-base: 500000
use-rope-scaling: true
seq-length: 8192
max-position-embeddings: 131072
vocab-size: 128256
)"),
       sizes_and({"rope-scaling-factor", kUntied}), R"(
llama3.1-8b    32  4096 14336  32 8  8 true
llama3.1-70b   80  8192 28672  64 8  8 true
llama3.1-405b 126 16384 53248 128 8  8 true
llama3.2-1b    16  2048  8192  32 8 32 false
llama3.2-3b    28  3072  8192  24 8 32 false
llama3.3-70b   80  8192 28672  64 8  8 true
)"},
      {"smollm2-*", Program::gpt, "SmolLM2's models, without a recipe.", like_llama(R"(
seq-length: 2048
max-position-embeddings: 8192
vocab-size: 49152
)"),
       sizes_and({"rotary-base"}), R"(
smollm2-135m 30  576 1536  9  3 100000
smollm2-360m 32  960 2560 15  5 100000
smollm2-1.7b 24 2048 8192 32 32 130000
)"},
      {"smollm3-3b", Program::gpt, "SmolLM3, without a recipe.", like_llama(R"(
norm-epsilon: 1e-6
rotary-base: 5000000
no-rope-freq: 4
seq-length: 4096
max-position-embeddings: 65536
vocab-size: 128256
)"),
       sizes_and({}), "smollm3-3b 36 2048 11008 16 4"},
      {"qwen2*", Program::gpt, "The models of Qwen 2 and 2.5, without a recipe.", like_llama(R"(
add-qkv-bias: true
norm-epsilon: 1e-6
rotary-base: 1000000
seq-length: 4096
max-position-embeddings: 32768
)"),
       sizes_and({"vocab-size", kUntied}), R"(
qwen2-0.5b   24  896  4864 14 2 151936 false
qwen2-1.5b   28 1536  8960 12 2 151936 false
qwen2-7b     28 3584 18944 28 4 152064 true
qwen2-72b    80 8192 29568 64 8 152064 true
qwen2.5-0.5b 24  896  4864 14 2 151936 false
qwen2.5-1.5b 28 1536  8960 12 2 151936 false
qwen2.5-3b   36 2048 11008 16 2 151936 false
qwen2.5-7b   28 3584 18944 28 4 152064 true
qwen2.5-14b  48 5120 13824 40 8 152064 true
qwen2.5-32b  64 5120 27648 40 8 152064 true
qwen2.5-72b  80 8192 29568 64 8 152064 true
)"},
      {"qwen3-*", Program::gpt, "Qwen 3's dense models, without a recipe.", like_llama(kQwen3),
       sizes_and({kUntied}), R"(
qwen3-0.6b 28 1024  3072 16 8 false
qwen3-1.7b 28 2048  6144 16 8 false
qwen3-4b   36 2560  9728 32 8 false
qwen3-8b   36 4096 12288 32 8 true
qwen3-14b  40 5120 17408 40 8 true
qwen3-32b  64 5120 25600 64 8 true
)"},
      {"qwen3-30b-a3b",
       Program::gpt,
       "Qwen 3's smaller mixture of experts, without a recipe.",
       like_llama(joined({kQwen3, R"(
num-layers: 48
hidden-size: 2048
num-attention-heads: 32
num-query-groups: 4
num-experts: 128
moe-router-topk: 8
moe-ffn-hidden-size: 768
untie-embeddings-and-output-weights: true
)"})),
       {},
       "qwen3-30b-a3b"},
      {"mixtral-8x7b",
       Program::gpt,
       "Mixtral 8x7B, a mixture of experts, without a recipe.",
       like_llama(R"(
num-layers: 32
hidden-size: 4096
ffn-hidden-size: 14336
num-attention-heads: 32
num-query-groups: 8
num-experts: 8
untie-embeddings-and-output-weights: true
rotary-base: 1000000
seq-length: 4096
max-position-embeddings: 32768
vocab-size: 32000
)"),
       {},
       "mixtral-8x7b"},
      {"mistral-*", Program::gpt,
       "Mistral 7B in its three versions, and Mistral NeMo, without a recipe.", like_llama(R"(
kv-channels: 128
untie-embeddings-and-output-weights: true
seq-length: 8192
)"),
       sizes_and({"vocab-size", "max-position-embeddings", "rotary-base", "window-size"}), R"(
mistral-7b-v0.1 32 4096 14336 32 8  32000  32768   10000 4095,0
mistral-7b-v0.2 32 4096 14336 32 8  32000  32768 1000000   -1,0
mistral-7b-v0.3 32 4096 14336 32 8  32768  32768 1000000   -1,0
mistral-nemo    40 5120 14336 32 8 131072 131072 1000000   -1,0
)"},
      {"vit-tiny",
       Program::vit,
       "A ViT of 0.2M parameters and a recipe for 28 x 28 images such as Fashion-MNIST.",
       joined({kTinyVit, R"(
output-init-std: 0.04
train-iters: 1400
lr: 2e-3
min-lr: 1e-5
lr-decay-style: cosine
lr-warmup-iters: 100
)"}),
       {},
       "vit-tiny"},
      {"vit-tiny-muon",
       Program::vit,
       "vit-tiny with Muon and a modern block, which reach its loss in under half the steps.",
       joined({kTinyVit, kModernBlock, kMuon, R"(
muon-extra-scale-factor: 0.2
train-iters: 550
lr: 3e-3
lr-decay-style: WSD
lr-wsd-decay-style: linear
lr-wsd-decay-fraction: 0.7
lr-warmup-iters: 20
)"}),
       {},
       "vit-tiny-muon"},
      {"vit-*",
       Program::vit,
       "The usual ViT models, without a recipe.",
       R"(
norm-epsilon: 1e-6
hidden-dropout: 0
attention-dropout: 0
)",
       {"num-layers", "hidden-size", "num-attention-heads", "patch-dim"},
       R"(
vit-ti 12  192  3 16
vit-s  12  384  6 16
vit-b  12  768 12 16
vit-l  24 1024 16 16
vit-h  32 1280 16 14
)"},
      {"alcf-*",
       Program::vit,
       "The ALCF ViT launcher's models, with its optimizer.",
       R"(
hidden-dropout: 0
attention-dropout: 0
head-type: tanh
lr: 1e-4
min-lr: 1e-5
lr-decay-style: cosine
)",
       {"num-layers", "hidden-size", "ffn-hidden-size", "num-attention-heads"},
       R"(
alcf-tiny        6    512    512   8
alcf-base       12    768   3072  12
alcf-large      24   1024   4096  16
alcf-large+     24   1032   4096  24
alcf-large++    24   1056   4096  12
alcf-huge       32   1280   5120  16
alcf-giant      48   1664   8192  16
alcf-enormous   56   1792  15360  16
alcf-315m       14   1536   4096  12
alcf-1b         20   2052   8208  12
alcf-2b         10   4096  11008  32
alcf-3b         24   3072  12288  32
alcf-4b         48   2568  10272  24
alcf-5b         28   3840  15360  32
alcf-5.6b       28   4096  16384  32
alcf-6b         32   4096  16384  32
alcf-8b         32   4608  18432  36
alcf-9b         36   4608  18432  32
alcf-13b        40   5120  20480  40
alcf-14b        44   5120  20480  40
alcf-17b        44   5632  22528  44
alcf-20b        44   6144  24576  48
alcf-22b        48   6144  24576  48
alcf-25b        48   6528  26112  48
alcf-26b        49   6656  26624  52
alcf-28b        50   6784  27136  53
alcf-30b        50   7040  28160  64
alcf-30+b       50   7552  30208  64
alcf-30++b      50   7936  31744  64
alcf-42b        51   8320  33280  64
alcf-43b        51   8340  33360  60
alcf-46b        51   8704  34816  64
alcf-46+b       54   9216  36864  64
alcf-59b        80   8192  28672  64
alcf-61b        80   8400  28672  60
alcf-112b       56  12928  51712  64
)"},
  };
  return kFamilies;
}

}  // namespace vitpar::config
