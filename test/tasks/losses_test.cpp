// The losses, counts and metrics of a ViT's tasks, through the trainer, against plain formulas.

#include "support/check.h"
#include "support/run.h"
#include "vitpar/config/command.h"
#include "vitpar/tasks/multilabel.h"
#include "vitpar/tasks/regressor.h"
#include "vitpar/tasks/segmenter.h"

namespace vitpar::test {
namespace {

constexpr int64_t kScored = 4;  // samples, which are one global batch

// 3 patches of 2 pixels. On 4 sequence ranks, the first holds only the class token.
models::VitOptions scored_model(int64_t classes, int64_t patch_outputs) {
  return {.transformer = {.layers = 1, .hidden = 8, .heads = 2, .init_std = 0.5},
          .patches = 3,
          .patch_elements = 2,
          .classes = classes,
          .patch_outputs = patch_outputs};
}

at::Tensor host_noise(std::string_view name, at::IntArrayRef shape) {
  return noise(name, shape).cpu();
}

// Makes about a third of the values NaN, and all of the last sample's.
at::Tensor with_gaps(const at::Tensor& values) {
  const auto gappy = values.masked_fill(host_noise("gaps", values.sizes()).gt(0.4), NAN);
  gappy[kScored - 1].fill_(NAN);
  return gappy;
}

class GivenTargets : public train::Dataset {
 public:
  GivenTargets(models::VitOptions model, Tensors targets)
      : model_(std::move(model)), targets_(std::move(targets)) {}

  static at::Tensor inputs() { return host_noise("inputs", {kScored, 3, 2}); }
  int64_t size(train::Split /*split*/) const override { return kScored; }
  std::string fingerprint() const override { return ""; }

  train::Batch read(const train::Request& request) const override {
    const auto part = [&](const at::Tensor& whole, const std::vector<Span>& tokens) {
      const auto rows = narrow(whole, 0, request.samples);
      const Span patches = tokens.empty() ? Span{} : model_.patches_at(tokens).front();
      return whole.dim() == 3 ? narrow(rows, 1, patches) : rows;
    };
    train::Batch batch{{part(inputs(), request.tokens)}};
    for (const at::Tensor& target : targets_) {
      batch.targets.push_back(part(target, request.scored));
    }
    return batch;
  }

 private:
  models::VitOptions model_;
  Tensors targets_;
};

struct Scored {
  train::EvalRecord evaluation;  // before the step
  train::StepRecord step;
};

template <typename Task, typename... Options>
Scored score_task(const models::VitOptions& model, const Tensors& targets,
                  const Options&... options) {
  const train::Recipe recipe{
      .name = "scored",
      .defaults =
          "--fp64 --global-batch-size 4 --micro-batch-size 2 --train-iters 1 --lr 0.1 "
          "--num-workers 0 --ulysses-size 2 --tensor-model-parallel-size 2 "
          "--sequence-parallel",
      .dataset =
          [&](const train::Setup&) { return std::make_shared<GivenTargets>(model, targets); },
      .task =
          [&](const train::Setup&, const nn::Scope& scope) {
            return std::make_shared<Task>(scope, model, options...);
          }};
  const auto settings = config::parse(recipe.blank_settings(), {}).settings;
  return on_ranks(4, [&](const dist::World& world) {
    train::Trainer trainer(recipe, settings, world);
    return Scored{trainer.evaluate(train::Split::valid), trainer.step()};
  })[3];
}

// The same model on one rank, without the trainer.
struct PlainVit {
  explicit PlainVit(const models::VitOptions& model)
      : vit(model, {.dtype = at::kDouble}),
        outputs(vit.forward(GivenTargets::inputs(), {vit.layout()})) {}

  void check(const Scored& scored, const at::Tensor& loss,
             const std::map<std::string, at::Tensor>& metrics) const {
    CHECK_THAT(scored.evaluation.loss, WithinRel(loss.item<double>(), 1e-12));
    CHECK_THAT(scored.step.loss, WithinRel(loss.item<double>(), 1e-12));
    loss.backward();
    double squares = 0;
    for (const at::Tensor& weight : vit.parameters()) {
      squares += weight.grad().square().sum().item<double>();
    }
    CHECK_THAT(scored.step.grad_norm, WithinRel(std::sqrt(squares), 1e-12));
    CHECK(scored.evaluation.metrics.size() == metrics.size());
    for (const auto& [name, value] : metrics) {
      CAPTURE(name);
      CHECK_THAT(scored.evaluation.metrics.at(name), WithinRel(value.item<double>(), 1e-12));
    }
  }

  models::Vit vit;
  at::Tensor outputs;
};

at::Tensor count_of(const at::Tensor& marks) { return marks.sum(at::kDouble); }

}  // namespace

TEST_CASE("a field's loss and errors are weighted means over its known values", "[tasks][device]") {
  const bool absolute = GENERATE(false, true);
  const auto model = scored_model(0, 4);
  const auto values = with_gaps(host_noise("values", {kScored, 3, 4}));
  const auto weights = host_noise("weights", {kScored, 3, 2}).abs();
  const auto persisted = host_noise("persisted", values.sizes());
  const tasks::RegressorOptions options{{"u", "v"}, {2, 30}, absolute, true};
  const PlainVit plain(model);

  // Returns the weighted mean of the errors' power, over the known values of some channels.
  const auto mean = [&](const at::Tensor& predicted, Span channels, int power) {
    const auto of = [&](const at::Tensor& all) { return narrow(all.view({-1, 2}), 1, channels); };
    const auto known = ~of(values).isnan();
    const auto each = weights.view({-1, 1}).masked_select(known);
    const auto errors = of(predicted).masked_select(known) - of(values).masked_select(known);
    return (errors.abs().pow(power) * each).sum() / each.sum();
  };
  std::map<std::string, at::Tensor> metrics;
  for (const int64_t c : {0, 1}) {
    for (const auto& [prefix, predicted] :
         {std::pair{"", plain.outputs}, {"persistence_", persisted}}) {
      metrics[concat(prefix, "rmse/", options.channels[c])] =
          mean(predicted, {c, c + 1}, 2).sqrt() * options.units[c];
      metrics[concat(prefix, "absolute_error/", options.channels[c])] =
          mean(predicted, {c, c + 1}, 1) * options.units[c];
    }
  }
  plain.check(score_task<tasks::Regressor>(model, {values, weights, persisted}, options),
              mean(plain.outputs, {0, 2}, absolute ? 1 : 2), metrics);
}

TEST_CASE("Dice and IoU count the labelled pixels of each class", "[tasks][device]") {
  const auto model = scored_model(0, 6);
  const auto labels = with_gaps(host_noise("labels", {kScored, 3, 2, 3}).argmax(3).to(at::kDouble));
  const PlainVit plain(model);
  const auto logits = plain.outputs.view({kScored, 6, 3});
  const auto known = ~labels.flatten(1).isnan();
  auto loss = at::zeros({}, at::kDouble);
  for (int64_t sample = 0; sample < kScored - 1; ++sample) {
    const auto own = logits[sample].index({known[sample]});
    const auto classes = labels[sample].flatten().index({known[sample]}).to(at::kLong);
    const auto truth = at::one_hot(classes, 3).to(at::kDouble);
    const auto soft = own.softmax(1);
    const auto dice = (2 * (soft * truth).sum(0) + 1e-5) / ((soft + truth).sum(0) + 1e-5);
    loss = loss + (at::cross_entropy_loss(own, classes) + 1 - dice.mean()) * own.size(0);
  }
  std::map<std::string, at::Tensor> metrics;
  for (const int label : {1, 2}) {
    const auto truth = labels.flatten(1).eq(label);
    const auto chosen = logits.argmax(2).eq(label) & known;
    metrics[concat("dice/", label)] =
        2 * count_of(truth & chosen) / (count_of(truth) + count_of(chosen));
    metrics[concat("iou/", label)] = count_of(truth & chosen) / count_of(truth | chosen);
  }
  for (const std::string name : {"dice", "iou"}) {
    metrics[name] = (metrics[name + "/1"] + metrics[name + "/2"]) / 2;
  }
  REQUIRE(metrics["dice"].item<double>() > 0);
  plain.check(score_task<tasks::Segmenter>(model, {labels}, tasks::SegmenterOptions{.classes = 3}),
              loss / count_of(known), metrics);
}

TEST_CASE("a multilabel score leaves out the labels that are not known", "[tasks][device]") {
  const auto model = scored_model(7, 0);
  const auto labels = with_gaps(host_noise("labels", {kScored, 7}).gt(0).to(at::kDouble));
  const PlainVit plain(model);
  const auto p = plain.outputs.masked_select(~labels.isnan()).sigmoid();
  const auto truth = labels.masked_select(~labels.isnan()).eq(1);
  const auto precision = count_of(p.gt(0.5) & truth) / count_of(p.gt(0.5));
  const auto recall = count_of(p.gt(0.5) & truth) / count_of(truth);
  plain.check(score_task<tasks::MultilabelClassifier>(model, {labels}),
              -at::where(truth, p, 1 - p).log().mean(),
              {{"accuracy", count_of(p.gt(0.5).eq(truth)) / p.numel()},
               {"f1", 2 * precision * recall / (precision + recall)}});
}

TEST_CASE("a batch with no known target has no loss and no gradient", "[tasks][device]") {
  const auto gaps = at::full({kScored, 3, 2}, NAN, at::kDouble);
  for (const Scored& scored : {score_task<tasks::Regressor>(scored_model(0, 2), {gaps}),
                               score_task<tasks::Segmenter>(scored_model(0, 4), {gaps})}) {
    CHECK(std::isnan(scored.step.loss));
    CHECK(scored.step.grad_norm == 0);
    CHECK(std::isnan(scored.evaluation.loss));
    CHECK(scored.evaluation.metrics.empty());
  }
}

}  // namespace vitpar::test
