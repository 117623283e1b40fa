// A model of your own in a zero-bubble pipeline, with ring attention and torch::optim::SGD. Each
// rank also trains the whole model alone, and the losses are compared.
//
//   vitpar launch --nproc 4 build/examples/pipeline    # 2 pipeline x 2 ring ranks

#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>
#include <map>

#include "vitpar/attention/attend.h"
#include "vitpar/ops/linear.h"
#include "vitpar/optim/gradients.h"
#include "vitpar/pipeline/executor.h"
#include "vitpar/schedule/generate.h"

namespace {

using namespace vitpar;

constexpr int kMicrobatches = 6;
constexpr int64_t kTokens = 33, kWidth = 32, kVocabulary = 11;

// One stage: an attention layer, with the embedding before the first and the head after the last.
struct MyStage : torch::nn::Module {
  torch::nn::Embedding embedding{nullptr};
  torch::nn::Linear qkv{nullptr}, out{nullptr}, head{nullptr};

  MyStage(int stage, int stages) {
    at::manual_seed(stage);
    if (stage == 0) {
      embedding = register_module("embedding", torch::nn::Embedding(kVocabulary, kWidth));
    }
    qkv = register_module("qkv", torch::nn::Linear(kWidth, 3 * kWidth));
    out = register_module("out", torch::nn::Linear(kWidth, kWidth));
    if (stage == stages - 1) {
      head = register_module("head", torch::nn::Linear(kWidth, kVocabulary));
    }
  }

  at::Tensor forward(at::Tensor x, const dist::SequenceLayout& layout, const pipeline::Call& call) {
    x = embedding ? embedding(x) : x;
    // In place of `qkv(x)`: this leaves the weight's gradient to the schedule's W pass. The other
    // layers compute theirs in B.
    const auto mixed = ops::linear(x, qkv->weight, qkv->bias, {.deferred = call.deferred});
    const auto in = mixed.unflatten(2, {3, 2, -1}).permute({2, 0, 3, 1, 4}).unbind();
    x = x + out(attention::attend(in[0], in[1], in[2], layout).transpose(1, 2).flatten(2));
    return head ? head(x) : x;
  }
};

// The loss of each step.
std::vector<double> train(const dist::Mesh& mesh, const schedule::Schedule& schedule) {
  pipeline::Executor executor(mesh, schedule);
  const dist::SequenceLayout layout(mesh, {.tokens = kTokens, .causal = true});
  torch::nn::Module all;
  std::map<int, std::shared_ptr<MyStage>> stages;
  for (const int stage : executor.stages()) {
    stages[stage] = all.register_module(std::to_string(stage),
                                        std::make_shared<MyStage>(stage, schedule.stages()));
  }
  all.to(mesh.device(), at::kDouble);
  optim::Gradients gradients(all.named_parameters(), mesh, {.clip = 1});
  torch::optim::SGD optimizer(all.parameters(), torch::optim::SGDOptions(0.2).momentum(0.5));

  // Each sequence counts up from its microbatch's number. Any rank can make any of them.
  const auto text = [&](const pipeline::Call& call, int ahead) {
    return (layout.local().positions.unsqueeze(0) + call.microbatch + ahead) % kVocabulary;
  };
  const pipeline::Model model{
      .forward =
          [&](const Tensors& inputs, const pipeline::Call& call) {
            const auto x = call.stage == 0 ? text(call, 0) : inputs[0];
            return Tensors{stages[call.stage]->forward(x, layout, call)};
          },
      .inputs =
          [&](const pipeline::Call& /*call*/) {
            return std::vector<pipeline::TensorSpec>{
                {{1, layout.local_tokens(), kWidth}, at::kDouble}};
          },
      .loss =
          [&](const Tensors& outputs, const pipeline::Call& call) {
            const auto targets = text(call, 1).flatten();
            return pipeline::Loss{
                at::cross_entropy_loss(outputs[0].flatten(0, 1), targets, {}, at::Reduction::Sum),
                targets.numel()};
          }};

  std::vector<double> losses;
  for (int step = 0; step < 10; ++step) {
    gradients.clear(kMicrobatches);
    const auto loss = executor.run(model);
    losses.push_back(gradients.finish(loss.sum, loss.count).loss);
    optimizer.step();
  }
  return losses;
}

}  // namespace

int main() try {
  const auto world = dist::join();
  const int ranks = world.size() % 2 == 0 ? 2 : 1;
  const dist::Mesh mesh(world, {.pipeline = ranks, .ring = world.size() / ranks});
  const auto losses =
      train(mesh, generate(schedule::Kind::zb_v, {.ranks = ranks, .microbatches = kMicrobatches}));
  // The same stages, all on this rank.
  const auto expected = train(
      dist::Mesh(),
      generate(schedule::Kind::interleaved, {.microbatches = kMicrobatches, .chunks = 2 * ranks}));

  const auto error = (at::tensor(losses, at::kDouble) / at::tensor(expected, at::kDouble) - 1)
                         .abs()
                         .max()
                         .item<double>();
  if (world.rank() == 0) {
    std::cout << "the loss fell from " << losses.front() << " to " << losses.back()
              << "; it differs from one rank's by " << error << '\n';
  }
  return error < 1e-10 && losses.back() < losses.front() / 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
