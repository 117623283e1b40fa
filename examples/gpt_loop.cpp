// A GPT with tensor and sequence parallelism, in a loop of your own. Each rank also trains the
// same model alone, and the losses are compared.
//
//   vitpar launch --nproc 4 build/examples/gpt_loop    # 2 data x 2 tensor ranks

#include <iostream>

#include "vitpar/vitpar.h"

namespace {

using namespace vitpar;

constexpr int64_t kBatch = 12, kTokens = 24, kVocabulary = 50;

double last_loss(const dist::Mesh& mesh) {
  const models::Gpt gpt(
      {.transformer = {.layers = 2, .hidden = 32, .heads = 4, .hidden_dropout = 0.1},
       .vocab_size = kVocabulary,
       .max_positions = kTokens},
      {.mesh = mesh, .dtype = at::kDouble});
  optim::AdamW optimizer(gpt.named_parameters(), mesh, {.lr = 1e-2, .clip = 1});
  const auto layout = gpt.layout(kTokens);

  double last = 0;
  for (int64_t step = 0; step < 40; ++step) {
    // The tensor ranks read the same samples. Each text counts up from its sample's number.
    const Span own = split(kBatch, mesh.data().size(), mesh.data().rank()).shifted(step * kBatch);
    const auto text = (at::arange(own.begin, own.end).unsqueeze(1) + at::arange(kTokens + 1))
                          .remainder(kVocabulary)
                          .to(mesh.device(), at::kLong);

    optimizer.zero_grad();
    const auto sum = gpt.loss_sum(layout.shard(text.narrow(1, 0, kTokens)),
                                  layout.shard(text.narrow(1, 1, kTokens)),
                                  {.layout = layout, .seed = 1, .first_sample = own.begin});
    const auto loss = sum / (kBatch * kTokens);
    loss.backward();
    last = optimizer.step(loss).loss;
  }
  return last;
}

}  // namespace

int main() try {
  const auto world = dist::join();
  const double loss = last_loss(
      dist::Mesh(world, {.tensor = world.size() % 2 == 0 ? 2 : 1, .sequence_parallel = true}));
  const double alone = last_loss(dist::Mesh());
  if (world.rank() == 0) {
    std::cout << "the loss fell to " << loss << ", and on one rank to " << alone << '\n';
  }
  return std::abs(loss / alone - 1) < 1e-8 && loss < 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
