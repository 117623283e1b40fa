// A task of your own, with all that pretrain_gpt has: a transformer that takes the noise out of
// waves. It brings its own data, model, loss and metric, and an option of its own.
//
//   build/examples/own_task --nproc 4 --pipeline-model-parallel-size 2 --ring-size 2
//   build/examples/own_task --help

#include <ATen/ATen.h>

#include "vitpar/train.h"

namespace {

using namespace vitpar;

constexpr int64_t kTokens = 32;   // the points in time of one sample
constexpr int64_t kChannels = 3;  // the waves of one sample

// An item is a function of its split and number alone, so any rank can make any item.
class NoisyWaves : public train::MapDataset {
 public:
  NoisyWaves(uint64_t seed, double noise) : MapDataset(seed), noise_(noise) {}

  int64_t size(train::Split split) const override {
    return split == train::Split::train ? 20'000 : 250;
  }

  // The input is the noisy waves and the target the clean ones, both [tokens, channels].
  train::Batch get(train::Split split, int64_t item) const override {
    const auto draws = [&](const char* purpose, at::IntArrayRef shape) {
      const auto values = at::empty(shape, at::kFloat);
      Random(data::index_of(split), purpose)
          .normal(item, 0, values.numel(), 1, values.data_ptr<float>());
      return values;
    };
    const auto time = at::arange(kTokens, at::kFloat).unsqueeze(1);
    const auto clean = at::sin(time * (0.3 + 0.05 * draws("frequency", {kChannels})) +
                               3 * draws("phase", {kChannels}));
    return {.inputs = {clean + noise_ * draws("noise", {kTokens, kChannels})}, .targets = {clean}};
  }

  // The loss is a mean over all the values.
  int64_t targets_of(train::Split /*split*/, int64_t /*item*/) const override {
    return kTokens * kChannels;
  }

 private:
  double noise_;
};

// Predicts a correction to each noisy value. A rank builds only the modules of its own pipeline
// stages, and holds only its own tokens.
class Denoiser : public train::Task {
 public:
  Denoiser(const nn::Scope& scope, const nn::TransformerOptions& options)
      : Task(scope, train::Targets::per_token, {.tokens = kTokens, .metrics = {"absolute_error"}}),
        input_(scope.first_stage().add<nn::Linear>(*this, "input", kChannels, options.hidden,
                                                   nn::LinearOptions{.init_std = 0.3})),
        positions_(
            scope.first_stage().add<nn::PositionEmbedding>(*this, "positions", kTokens, options)),
        blocks_(scope.add<nn::Transformer>(*this, "blocks", options)),
        output_(scope.last_stage().add<nn::Linear>(*this, "output", options.hidden, kChannels)) {}

  // Two tensors go through the stages: the hidden states, and the noisy values for the last stage.
  Tensors embed(const Tensors& inputs, const ops::Microbatch& microbatch) override {
    const auto noisy = layout().residual().of(inputs[0]);
    return {positions_->forward(input_->forward(noisy, microbatch), microbatch), noisy};
  }

  Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) override {
    return {blocks_->forward(stage, x[0], microbatch), x[1]};
  }

  // Returns sums over this rank's tokens. The trainer adds them up and divides them.
  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& microbatch) override {
    const auto predicted = widen(x[1] + output_->forward(x[0], microbatch));
    const auto error = predicted - layout().residual().of(targets[0]);
    const auto charbonnier = (error.square() + 0.01).sqrt();
    return {.sum = charbonnier.sum(), .metrics = {{"absolute_error", {error.abs().sum()}}}};
  }

 private:
  std::shared_ptr<nn::Linear> input_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> blocks_;
  std::shared_ptr<nn::Linear> output_;
};

const train::Recipe kRecipe{
    .name = "own_task",
    .about = "Trains a transformer to take the noise out of waves.",
    .defaults =
        "--num-layers 6 --hidden-size 32 --num-attention-heads 4 --position-embedding-type rope "
        "--global-batch-size 48 --train-iters 200 --lr 3e-3 --lr-warmup-iters 10 --log-interval 50",
    .takes_transformer_options = true,
    .options = {{.name = "noise",
                 .initial = 0.5,
                 .help = "The standard deviation of the noise.",
                 .role = config::Role::data,
                 .least = 0}},
    .dataset =
        [](const train::Setup& setup) {
          return std::make_shared<NoisyWaves>(setup.seed(), setup.option<double>("noise"));
        },
    .task =
        [](const train::Setup& setup, const nn::Scope& scope) {
          return std::make_shared<Denoiser>(scope, setup.transformer());
        }};

}  // namespace

int main(int argc, char** argv) { return vitpar::train::main(argc, argv, kRecipe); }
