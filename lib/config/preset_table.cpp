// The presets: model sizes and training recipes.

#include "presets.h"

namespace vitpar::config {

// A recipe gives a global batch, so that it is the same run on any number of ranks.
std::span<const PresetFamily> all_presets() {
  static const std::vector<PresetFamily> kFamilies{
      {"gpt-tiny",
       Program::gpt,
       "A GPT of 0.8M parameters and a recipe that learns a text file in minutes on a CPU.",
       R"(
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
train-iters: 2000
lr: 1e-3
min-lr: 1e-4
lr-decay-style: cosine
lr-warmup-iters: 100
adam-beta2: 0.99
weight-decay: 0.1
eval-interval: 500
eval-iters: 100
)",
       {},
       "gpt-tiny"},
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
      {"vit-tiny",
       Program::vit,
       "A ViT of 0.2M parameters and a recipe for 28 x 28 images such as Fashion-MNIST.",
       R"(
num-layers: 4
hidden-size: 64
num-attention-heads: 4
hidden-dropout: 0
attention-dropout: 0
init-method-std: 0.07  # about torch.nn.Linear's at this width, which learns faster than 0.02
output-init-std: 0.04
patch-dim: 7
global-batch-size: 128
train-iters: 1400
lr: 2e-3
min-lr: 1e-5
lr-decay-style: cosine
lr-warmup-iters: 100
weight-decay: 0.05
eval-interval: 500
eval-iters: -1
)",
       {},
       "vit-tiny"},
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
