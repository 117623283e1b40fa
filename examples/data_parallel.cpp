// Data-parallel training of a plain torch::nn module, with one of LibTorch's own optimizers.
// The lines marked + are all that differs from training on one device.
//
//   vitpar launch --nproc 2 build/examples/data_parallel

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>

#include "vitpar/optim/gradients.h"

int main() try {
  const auto world = vitpar::dist::join();  // + under torchrun, `vitpar launch`, or alone
  const vitpar::dist::Mesh mesh(world);     // +

  torch::nn::Sequential model(torch::nn::Linear(2, 64), torch::nn::Tanh(),
                              torch::nn::Linear(64, 1));
  model->to(world.device());
  vitpar::optim::Gradients gradients(model->named_parameters(), mesh, {.clip = 1});  // +
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));

  at::manual_seed(world.rank());  // + each rank has data of its own
  const int64_t batch = 64;
  double loss = 0;
  for (int step = 1; step <= 400; ++step) {
    const auto x = torch::rand({batch, 2}, world.device()) * 4 - 2;
    const auto y = x.select(1, 0).sin() * x.select(1, 1);

    gradients.clear();  // + in place of optimizer.zero_grad()
    // The ranks' gradients are added, so each divides by the global batch.
    const auto share = (model->forward(x).squeeze(1) - y).square().sum() / (batch * world.size());
    share.backward();
    loss = gradients.finish(share).loss;  // +
    optimizer.step();

    if (world.rank() == 0 && step % 100 == 0) {
      std::cout << "step " << step << ": loss " << loss << '\n';
    }
  }
  return loss < 0.1 ? 0 : 1;  // always guessing 0 would give 0.8
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
