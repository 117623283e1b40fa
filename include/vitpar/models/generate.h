#pragma once

#include <algorithm>
#include <vector>

#include "vitpar/core/random.h"
#include "vitpar/models/gpt.h"

namespace vitpar::models {

struct GenerateOptions {
  int64_t tokens = 0;   // to add
  int64_t context = 0;  // the most tokens that the model sees at a time
  double temperature = 0.8;
  uint64_t seed = 1234;
};

// Samples a continuation of `prompt` from a model in evaluation mode. Every rank that holds a part
// of the model calls it, and all get the same tokens. Each token costs a forward of the context.
inline std::vector<int64_t> generate(const Gpt& gpt, std::vector<int64_t> prompt,
                                     const GenerateOptions& options) {
  require(!prompt.empty(), "generate: the prompt needs a token");
  require(options.temperature > 0, "generate: the temperature must be positive");
  const at::NoGradGuard no_grad;
  const Random random(options.seed, "generate");
  const ops::Microbatch microbatch{gpt.layout(options.context)};
  const auto& layout = microbatch.layout;
  const int64_t given = std::ssize(prompt);
  for (int64_t step = 0; step < options.tokens; ++step) {
    // Attention is causal, so what fills the window after the text has no effect on it.
    const int64_t seen = std::min(given + step, options.context);
    const auto window = at::zeros({1, options.context}, at::kLong);
    std::copy(prompt.end() - seen, prompt.end(), window.data_ptr<int64_t>());
    const auto all = gpt.forward(upload(layout.shard(window), layout.mesh().device()), microbatch);
    // One sequence rank holds the last token.
    const auto own = all[0].index({layout.local().positions.eq(seen - 1)}).sum(0);
    const auto logits =
        dist::sum(own, layout.mesh().sequence(), dist::Loss::same).to(at::kCPU, at::kDouble);
    const auto cumulative = (logits / options.temperature).softmax(0).cumsum(0);
    const auto below = cumulative.le(random.uniform(0, step)).sum().item<int64_t>();
    prompt.push_back(std::min(below, logits.size(0) - 1));
  }
  return {prompt.begin() + given, prompt.end()};
}

}  // namespace vitpar::models
