#pragma once

// Sampling text from a `Gpt`.

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "vitpar/core/random.h"
#include "vitpar/models/gpt.h"

namespace vitpar::models {

struct GenerateOptions {
  int64_t tokens = 0;           // to add
  int64_t context = 0;          // the most tokens that the model sees at a time
  double temperature = 0.8;     // 0 takes the likeliest token
  int64_t top_k = 0;            // draws among this many of the likeliest; 0: among all
  std::optional<int64_t> stop;  // a token that ends the text, and is left out
  uint64_t seed = 1234;
  // May change the logits of the token that follows `text`, which starts with the prompt.
  std::function<void(std::span<const int64_t> text, std::span<double> logits)> adjust;
  // Whether the text ends with the token that it has just been given.
  std::function<bool(std::span<const int64_t> text)> is_complete;
};

namespace detail {

inline int64_t draw_token(const at::Tensor& logits, const GenerateOptions& options,
                          double uniform) {
  const auto [best, ids] =
      logits.topk(options.top_k == 0 ? logits.size(0) : std::min(options.top_k, logits.size(0)));
  const auto cumulative = ((best - best[0]) / options.temperature).softmax(0).cumsum(0);
  const auto below = cumulative.le(uniform).sum().item<int64_t>();
  return ids[std::min(below, ids.size(0) - 1)].item<int64_t>();
}

}  // namespace detail

// Samples a continuation of `prompt` from a model in evaluation mode. Every rank that holds a part
// of the model calls it, and all get the same tokens. Each token costs a forward of the context.
inline std::vector<int64_t> generate(const Gpt& gpt, std::vector<int64_t> prompt,
                                     const GenerateOptions& options) {
  require(!prompt.empty(), "generate: the prompt needs a token");
  require(options.temperature >= 0 && options.top_k >= 0,
          "generate: the temperature and top_k must not be negative");
  const at::NoGradGuard no_grad;
  const Random random(options.seed, "generate");
  const dist::Mesh mesh = gpt.layout(options.context).mesh();
  const int64_t given = std::ssize(prompt);
  for (int64_t step = 0; step < options.tokens; ++step) {
    // Each rank needs a token. Attention is causal, so what follows the text has no effect on it.
    const int64_t seen = std::min(given + step, options.context);
    const ops::Microbatch microbatch{
        gpt.layout(std::max(seen, int64_t{mesh.sequence().size()} * mesh.residual().size()))};
    const auto& layout = microbatch.layout;
    const auto window = at::zeros({1, layout.tokens()}, at::kLong);
    std::copy(prompt.end() - seen, prompt.end(), window.data_ptr<int64_t>());
    const auto all = gpt.forward(upload(layout.shard(window), mesh.device()), microbatch);
    // One sequence rank holds the last token.
    const auto own = all[0].index({layout.local().positions.eq(seen - 1)}).sum(0);
    const auto logits = dist::sum(own, mesh.sequence(), dist::Loss::same).to(at::kCPU, at::kDouble);
    if (options.adjust) {
      options.adjust(prompt, {logits.data_ptr<double>(), static_cast<size_t>(logits.numel())});
    }
    const int64_t id = options.temperature == 0
                           ? logits.argmax().item<int64_t>()
                           : detail::draw_token(logits, options, random.uniform(0, step));
    if (id == options.stop) {
      break;
    }
    prompt.push_back(id);
    if (options.is_complete && options.is_complete(prompt)) {
      break;
    }
  }
  return {prompt.begin() + given, prompt.end()};
}

}  // namespace vitpar::models
