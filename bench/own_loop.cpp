// own_loop STEPS: trains a GPT with the library's pieces alone, for bench/interfaces.py to time.

#include <iostream>

#include "vitpar/vitpar.h"

int main(int argc, char** argv) try {
  using namespace vitpar;
  constexpr int64_t kBatch = 4, kTokens = 192, kVocabulary = 5000;
  require(argc == 2, "give the number of steps");
  const dist::Mesh mesh;
  const models::Gpt gpt({.transformer = {.layers = 5, .hidden = 320, .heads = 5},
                         .vocab_size = kVocabulary,
                         .max_positions = kTokens},
                        {.mesh = mesh});
  optim::AdamW optimizer(gpt.named_parameters(), mesh, {.lr = 1e-3, .clip = 1});
  double last = 0;
  for (int step = std::stoi(argv[1]); step > 0; --step) {
    const auto text = at::randint(kVocabulary, {kBatch, kTokens + 1}, at::kLong);
    optimizer.zero_grad();
    const auto sum = gpt.loss_sum(text.narrow(1, 0, kTokens), text.narrow(1, 1, kTokens),
                                  {.layout = gpt.layout(kTokens)});
    const auto loss = sum / (kBatch * kTokens);
    loss.backward();
    last = optimizer.step(loss).loss;
  }
  std::cout << last << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
