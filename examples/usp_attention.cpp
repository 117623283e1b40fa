// Sequence-parallel attention inside a module of your own. The ranks share each sequence, and the
// result is checked against LibTorch's attention on the whole of it.
//
//   vitpar launch --nproc 4 build/examples/usp_attention

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/linear.h>

#include <iostream>

#include "vitpar/attention/attend.h"
#include "vitpar/optim/gradients.h"

namespace {

constexpr int64_t kHeads = 3;      // which the Ulysses ranks need not divide,
constexpr int64_t kTokens = 1025;  // nor the ranks these
constexpr int64_t kWidth = kHeads * 16;

struct MyAttention : torch::nn::Module {
  torch::nn::Linear qkv = register_module("qkv", torch::nn::Linear(kWidth, 3 * kWidth));
  torch::nn::Linear out = register_module("out", torch::nn::Linear(kWidth, kWidth));

  // x: [batch, tokens, width]; with a layout, only this rank's tokens.
  at::Tensor forward(const at::Tensor& x, const vitpar::dist::SequenceLayout* layout = nullptr) {
    const auto in = qkv(x).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto context = layout != nullptr ? vitpar::attention::attend(in[0], in[1], in[2], *layout)
                                           : at::scaled_dot_product_attention(
                                                 in[0], in[1], in[2], {}, 0, /*is_causal=*/true);
    return out(context.transpose(1, 2).flatten(2));
  }
};

}  // namespace

int main() try {
  const auto world = vitpar::dist::join();
  const int ulysses = world.size() % 2 == 0 ? 2 : 1;
  const vitpar::dist::Mesh mesh(world, {.ring = world.size() / ulysses, .ulysses = ulysses});
  const vitpar::dist::SequenceLayout layout(mesh, {.tokens = kTokens, .causal = true});

  MyAttention module;
  module.to(world.device(), at::kDouble);
  vitpar::optim::Gradients gradients(module.named_parameters(), mesh);

  at::manual_seed(0);  // the ranks that share a sequence need the same one
  const auto x = at::randn({2, kTokens, kWidth}, at::kDouble).to(world.device());

  // Each rank's loss covers its own tokens, and `gradients` adds up the shares.
  module.forward(layout.shard(x), &layout).square().sum().backward();
  gradients.finish();

  const auto& weight = module.qkv->weight;
  const auto expected = torch::autograd::grad({module.forward(x).square().sum()}, {weight})[0];
  const auto error = ((weight.grad() - expected).norm() / expected.norm()).item<double>();
  if (world.rank() == 0) {
    std::cout << layout.local_tokens() << " of " << kTokens
              << " tokens on this rank; the gradient is off by " << error << '\n';
  }
  return error < 1e-12 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
