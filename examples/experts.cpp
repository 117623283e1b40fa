// A layer of experts in a loop of your own. It learns to turn vectors, and each rank holds a share
// of the experts. It prints the same losses on 1, 2, 4 or 8 ranks:
//   vitpar launch --nproc 2 build/examples/experts

#include <vitpar/vitpar.h>

#include <algorithm>
#include <iostream>

int main() try {
  using namespace vitpar;
  constexpr int64_t kBatch = 8, kTokens = 32, kWidth = 16;
  const dist::World world = dist::join();
  const dist::Mesh mesh(world, {.expert = world.size()});

  const nn::ExpertMlp mlp({.mesh = mesh, .path = "mlp"},
                          {.layers = 1,
                           .hidden = kWidth,
                           .heads = 1,
                           .init_std = 0.2,
                           .experts = {.count = 8, .router = {.top_k = 2}, .ffn_hidden = 32}});
  optim::AdamW optimizer(mlp.named_parameters(), mesh, {.lr = 1e-2});
  nn::Routers routers(mlp, mesh);

  const ops::Microbatch microbatch{.layout = {mesh, {.tokens = kTokens}}};
  const Span samples = split(kBatch, world.size(), world.rank());
  double loss = 0;
  for (int step = 1; step <= 100; ++step) {
    const auto all = at::empty({kBatch, kTokens, kWidth});
    Random(1, "inputs").normal(step, 0, all.numel(), 1, all.data_ptr<float>());
    const auto x = narrow(all, 0, samples).to(mesh.device());

    optimizer.zero_grad();
    routers.begin_step(kBatch);
    const auto y = mlp.forward(x, microbatch).output.sum();
    const auto share = (y - x.roll(1, 2)).square().sum() / all.numel();
    share.backward();  // which adds the gradient of the balance loss
    const auto result = optimizer.step(share, {}, routers.tallies());
    const auto report = routers.end_step(result.tallies).front();

    loss = result.loss;
    if (world.rank() == 0 && step % 20 == 0) {
      std::cout << "step " << step << ": loss " << loss << ", least load "
                << std::ranges::min(report.loads) << '\n';
    }
  }
  return loss < 0.1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
