// Saves a module of your own from all ranks, and loads it into a fresh one under another ZeRO
// stage.
//
//   vitpar launch --nproc 2 build/examples/checkpoint

#include "vitpar/checkpoint/checkpoint.h"

#include <torch/nn/modules/linear.h>
#include <unistd.h>

#include <iostream>

#include "vitpar/checkpoint/saver.h"

int main() {
  using namespace vitpar;
  const dist::Mesh mesh(dist::join());
  const auto step = [&](torch::nn::Linear& model, optim::AdamW& optimizer) {
    optimizer.zero_grad();
    const auto loss = model(at::ones({1, 64}, mesh.device())).square().sum() / mesh.data().size();
    loss.backward();
    return optimizer.step(loss).loss;
  };
  // The ranks' launcher names their folder.
  const auto folder = std::filesystem::temp_directory_path() / concat("vitpar-example-", getppid());

  torch::nn::Linear model(64, 64);
  model->to(mesh.device());
  optim::AdamW optimizer(model->named_parameters(), mesh, {.zero_stage = 1});
  {
    checkpoint::Saver saver({.folder = folder}, mesh.world());
    step(model, optimizer);
    saver.save(optimizer, {.iteration = 1});
    step(model, optimizer);  // while it is written
    saver.wait();
  }

  torch::nn::Linear restored(64, 64);
  restored->to(mesh.device());
  optim::AdamW next(restored->named_parameters(), mesh, {.zero_stage = 2});
  checkpoint::Checkpoint(folder).restore(next);
  step(restored, next);

  const double expected = step(model, optimizer);
  const double loss = step(restored, next);
  if (mesh.world().rank() == 0) {
    std::cout << "the third loss is " << expected << ", and " << loss << " after a restart\n";
    std::filesystem::remove_all(folder);
  }
  return std::abs(loss - expected) < 1e-4 * expected ? 0 : 1;
}
