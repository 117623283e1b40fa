// ZeRO 3 for a module of your own: each rank keeps a part of each block's weights, gradients and
// optimizer state. Each rank also trains the same model alone, and the losses are compared.
//
//   vitpar launch --nproc 4 build/examples/zero

#include <torch/nn/modules/linear.h>

#include <iostream>

#include "vitpar/nn/sharded.h"
#include "vitpar/optim/adamw.h"

namespace {

constexpr int64_t kBatch = 48;
constexpr int64_t kWidth = 32;

struct MyBlock : torch::nn::Module {
  explicit MyBlock(int64_t width)
      : up(register_module("up", torch::nn::Linear(width, 4 * width))),
        down(register_module("down", torch::nn::Linear(4 * width, width))) {}

  at::Tensor forward(const at::Tensor& x) { return x + down(at::gelu(up(x))); }

  torch::nn::Linear up, down;
};

// Returns the last loss.
double train(const vitpar::dist::Mesh& mesh) {
  at::manual_seed(0);
  const vitpar::nn::Scope scope{.mesh = mesh, .dtype = at::kDouble, .shard_weights = true};
  torch::nn::Module model;
  std::vector<std::shared_ptr<vitpar::nn::Sharded<MyBlock>>> blocks;
  for (const char* name : {"first", "second", "third"}) {
    // In place of std::make_shared<MyBlock>(kWidth).
    const auto block = std::make_shared<vitpar::nn::Sharded<MyBlock>>(scope, kWidth);
    blocks.push_back(model.register_module(name, block));
  }
  vitpar::optim::AdamW optimizer(model.named_parameters(), mesh, {.lr = 3e-3, .zero_stage = 3});

  const auto own = vitpar::split(kBatch, mesh.data().size(), mesh.data().rank());
  const auto inputs =
      vitpar::narrow(at::randn({kBatch, kWidth}, at::kDouble), 0, own).to(mesh.device());
  double last = 0;
  for (int step = 0; step < 30; ++step) {
    optimizer.zero_grad();
    auto x = inputs;
    for (const auto& block : blocks) {
      x = block->forward(x);
    }
    const auto loss = (x - inputs.flip(1)).square().sum() / (kBatch * kWidth);
    loss.backward();
    last = optimizer.step(loss).loss;
  }
  return last;
}

}  // namespace

int main() try {
  const auto world = vitpar::dist::join();
  const double loss = train(vitpar::dist::Mesh(world));
  const double alone = train(vitpar::dist::Mesh());
  if (world.rank() == 0) {
    std::cout << "the loss fell to " << loss << ", and on one rank to " << alone << '\n';
  }
  return std::abs(loss / alone - 1) < 1e-9 && loss < 0.5 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
