// A contrastive task with two towers, in the manner of CLIP. A made-up picture and its caption both
// show the same few digits, and the model learns to pair them.
//
//   build/examples/two_towers --nproc 4 --pipeline-model-parallel-size 2 --micro-batch-size 2

#include <ATen/ATen.h>
#include <torch/nn/modules/embedding.h>

#include "vitpar/train.h"

namespace {

using namespace vitpar;

constexpr int64_t kWords = 8;    // the most of a caption
constexpr int64_t kPatches = 5;  // of a picture
constexpr int64_t kDigits = 10;  // the vocabulary, and the values of a patch

// An item is a group of pairs, which the loss compares with each other.
class Captions : public train::MapDataset {
 public:
  Captions(uint64_t seed, int64_t pairs) : MapDataset(seed), pairs_(pairs) {}

  int64_t size(train::Split split) const override {
    return split == train::Split::train ? 10'000 : split == train::Split::valid ? 40 : 0;
  }

  train::Batch get(train::Split split, int64_t item) const override {
    const auto draws = [&](const char* purpose, at::IntArrayRef shape) {
      const auto values = at::empty(shape, at::kFloat);
      Random(data::index_of(split), purpose)
          .normal(item, 0, values.numel(), 1, values.data_ptr<float>());
      return values;
    };
    const auto words = draws("words", {pairs_, kWords, kDigits}).argmax(2);
    const auto lengths = 3 + draws("lengths", {pairs_, kWords - 2}).argmax(1);
    const auto is_real = at::arange(kWords).lt(lengths.unsqueeze(1));
    const auto counts = (at::one_hot(words, kDigits) * is_real.unsqueeze(2)).sum(1, true);
    return {.inputs = {words, counts + 0.3 * draws("noise", {pairs_, kPatches, kDigits})},
            .lengths = lengths};
  }

  int64_t targets_of(train::Split /*split*/, int64_t /*item*/) const override { return pairs_; }

 private:
  int64_t pairs_;
};

// The captions have padding, so they get the task's own layout, which the batch's lengths describe.
class TwoTowers : public train::Task {
 public:
  TwoTowers(const nn::Scope& scope, const nn::TransformerOptions& options, int64_t pairs)
      : Task(scope, train::Targets::per_sample,
             {.tokens = kWords, .metrics = {"accuracy"}, .sequences = pairs}),
        picture_layout_(scope.mesh, {.tokens = kPatches}) {
    auto shallow = options;
    shallow.layers = 1;
    const auto picture = scope.with_tokens(kPatches);
    const auto end = scope.last_stage().with_tokens(1);
    words_ =
        scope.first_stage().add<torch::nn::EmbeddingImpl>(*this, "words", kDigits, options.hidden);
    patches_ = picture.first_stage().add<nn::Linear>(*this, "patches", kDigits, options.hidden);
    text_ = scope.add<nn::Transformer>(*this, "text", options);
    picture_ = picture.add<nn::Transformer>(*this, "picture", shallow);
    dropout_ = end.add<nn::Dropout>(*this, "dropout", options.hidden_dropout);
    projection_ = end.add<nn::Linear>(*this, "projection", options.hidden, options.hidden);
    log_scale_ = end.add_parameter(*this, "log_scale", {1}, {.mean = 2});
  }

  // The pairs go into the batch axis.
  Tensors embed(const Tensors& inputs, const ops::Microbatch& microbatch) override {
    return {words_->forward(layout().residual().of(inputs[0].flatten(0, 1))),
            patches_->forward(picture_layout_.residual().of(inputs[1].flatten(0, 1)), microbatch)};
  }

  Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) override {
    return {text_->forward(stage, x[0], microbatch),
            picture_->forward(stage, x[1], microbatch.with_layout(picture_layout_))};
  }

  train::Loss loss(const Tensors& x, const Tensors& /*targets*/,
                   const ops::Microbatch& microbatch) override {
    const auto unit_vectors = [&](const at::Tensor& pooled) {
      const auto groups = widen(pooled).unflatten(0, {-1, options().sequences});
      return groups / groups.norm(2, 2, true);
    };
    const auto text = dropout_->forward(nn::pool(x[0], nn::Pooling::mean, microbatch), microbatch);
    const auto picture = nn::pool(x[1], nn::Pooling::mean, microbatch.with_layout(picture_layout_));
    const auto logits =
        log_scale_.exp() *
        unit_vectors(projection_->forward(text, microbatch)).matmul(unit_vectors(picture).mT());
    const auto both_ways = logits.log_softmax(1) + logits.log_softmax(2);
    const auto hits = logits.diagonal(0, 1, 2).ge(logits.amax(2));
    return {.sum = -both_ways.diagonal(0, 1, 2).sum() / 2, .metrics = {{"accuracy", {hits.sum()}}}};
  }

 private:
  dist::SequenceLayout picture_layout_;
  std::shared_ptr<torch::nn::EmbeddingImpl> words_;
  std::shared_ptr<nn::Linear> patches_, projection_;
  std::shared_ptr<nn::Transformer> text_, picture_;
  std::shared_ptr<nn::Dropout> dropout_;
  at::Tensor log_scale_;
};

const train::Recipe kRecipe{
    .name = "two_towers",
    .about = "Trains two towers to pair pictures with their captions.",
    .defaults =
        "--num-layers 2 --hidden-size 32 --num-attention-heads 4 --global-batch-size 8 "
        "--train-iters 60 --lr 3e-3 --log-interval 20",
    .takes_transformer_options = true,
    .options = {{.name = "pairs",
                 .initial = 8,
                 .help = "The pairs that are compared with each other.",
                 .role = config::Role::data,
                 .least = 2}},
    .dataset =
        [](const train::Setup& setup) {
          return std::make_shared<Captions>(setup.seed(), setup.option<int64_t>("pairs"));
        },
    .task =
        [](const train::Setup& setup, const nn::Scope& scope) {
          return std::make_shared<TwoTowers>(scope, setup.transformer(),
                                             setup.option<int64_t>("pairs"));
        }};

}  // namespace

int main(int argc, char** argv) { return train::main(argc, argv, kRecipe); }
