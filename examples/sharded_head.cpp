// An output layer of 100,003 classes whose rows are spread over the ranks, in a trainer of your
// own. No rank holds the whole table or a whole row of logits, but for the check of the first loss.
//
//   vitpar launch --nproc 4 build/examples/sharded_head

#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include <iostream>

#include "vitpar/dist/world.h"
#include "vitpar/ops/head.h"

int main() try {
  constexpr int64_t kClasses = 100'003, kWidth = 16, kBatch = 32;
  const auto world = vitpar::dist::join();
  const auto& group = world.all();  // any group will do
  const auto shard = vitpar::ops::VocabularyShard::of(kClasses, group);

  at::manual_seed(0);  // the group's ranks need the same samples and the same body
  const auto inputs = at::randn({kBatch, 8}).to(world.device());
  const auto labels = at::randint(kClasses, {kBatch}, at::kLong).to(world.device());
  torch::nn::Linear body(8, kWidth);
  body->to(world.device());
  const auto whole = at::randn({kClasses, kWidth}).div(10).to(world.device());
  const auto expected = at::cross_entropy_loss(body(inputs).mm(whole.t()), labels).item<double>();

  const auto rows = vitpar::narrow(whole, 0, shard.held).clone().requires_grad_();
  torch::optim::Adam optimizer({body->weight, body->bias, rows}, 0.1);
  std::vector<double> losses;
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    // Each rank gets the whole loss, and the body its whole gradient.
    const auto loss =
        vitpar::ops::head_loss_sum(body(inputs), rows, labels, {shard}, group) / kBatch;
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<double>());
  }
  if (world.rank() == 0) {
    std::cout << "with " << rows.size(0) << " of " << kClasses << " rows here, the loss fell from "
              << losses.front() << " (dense: " << expected << ") to " << losses.back() << '\n';
  }
  return std::abs(losses.front() - expected) < 1e-4 && losses.back() < 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
