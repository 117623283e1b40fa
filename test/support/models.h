#pragma once

// Small models, as flags, that have every option between them.

#include <string>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::test {

using config::Program;

// Dropout is on and the clip is active.
inline const std::string kRecipe =
    " --mock-data --num-layers 2 --hidden-size 32 --num-attention-heads 4 --init-method-std 0.1"
    " --hidden-dropout 0.2 --attention-dropout 0.2 --global-batch-size 12 --lr 3e-3"
    " --lr-warmup-iters 2 --clip-grad 0.5 --eval-iters 2";

inline const std::string kNoDropout = " --hidden-dropout 0 --attention-dropout 0";

// A ninth of its targets are masked, so microbatches differ in their counts.
inline const std::string kGpt2 =
    "--seq-length 16 --vocab-size 9 --eod-mask-loss --eod-id 3 --label-smoothing 0.1" + kRecipe;
inline const std::string kLlama =
    "--seq-length 15 --vocab-size 67 --normalization RMSNorm --swiglu --ffn-hidden-size 41"
    " --disable-bias-linear --position-embedding-type rope --num-query-groups 2"
    " --untie-embeddings-and-output-weights" +
    kRecipe;
inline const std::string kPacked =
    "--seq-length 21 --vocab-size 7 --eod-id 0 --reset-attention-mask --reset-position-ids"
    " --parallel-residual --position-embedding-type rope --rotary-percent 0.5" +
    kRecipe;
// 17 tokens with its class token.
inline const std::string kVit =
    "--img-h 8 --img-w 8 --patch-dim 2 --num-channels 3 --num-classes 7" + kRecipe;
inline const std::string kVolumeVit =
    "--img-d 6 --img-h 6 --img-w 4 --patch-dim 2 --num-channels 1 --num-classes 7 --pooling mean"
    " --head-type tanh --position-embedding-type sinusoidal" +
    kRecipe;

struct Model {
  Program program;
  std::string flags;
};

inline const std::vector<Model> kModels{{Program::gpt, kGpt2},
                                        {Program::gpt, kLlama},
                                        {Program::gpt, kPacked},
                                        {Program::vit, kVit},
                                        {Program::vit, kVolumeVit}};

}  // namespace vitpar::test
