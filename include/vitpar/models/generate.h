#pragma once

// Sampling text from a `Gpt`, for one prompt or for a batch.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "vitpar/attention/cache.h"
#include "vitpar/models/gpt.h"

namespace vitpar::models {

struct GenerateOptions {
  int64_t tokens = 0;        // to add
  int64_t context = 0;       // the most tokens that the model sees at a time
  double temperature = 0.8;  // 0 takes the likeliest token
  int64_t top_k = 0;         // draws among this many of the likeliest; 0: among all
  // A token that ends the text, and is left out.
  std::optional<int64_t> stop;
  uint64_t seed = 1234;
  // May change the logits of the token that follows `text`, which starts with the prompt.
  std::function<void(std::span<const int64_t> text, std::span<double> logits)> adjust;
  // Whether the text ends with the token that it has just been given. It is called for each token
  // as soon as that is drawn, so it can also stream the text.
  std::function<bool(std::span<const int64_t> text)> is_complete;
  // After `top_k`, draws among the fewest likeliest tokens whose probabilities add up to this.
  double top_p = 1;
};

struct Request {
  std::vector<int64_t> prompt;
  GenerateOptions options;
};

struct GeneratorOptions {
  int64_t batch = 16;  // the most texts that grow at a time
  // Whether to keep keys and values, so that a new token costs a forward of that token alone.
  // Default: yes, unless the mesh cuts the sequence or the model has a block of your own. Such a
  // block may use the cache if it mixes tokens only through `nn::SelfAttention`.
  std::optional<bool> cache;
};

// Continues prompts with a model in evaluation mode, which must outlive the generator and keep its
// weights. Every rank that holds a part of the model makes the same calls, and gets the same
// tokens.
class Generator {
 public:
  explicit Generator(const Gpt& gpt, const GeneratorOptions& options = {});

  // Returns the new tokens of each request, which do not depend on the other requests. When a text
  // ends, the next request takes its place in the batch. The cache lasts from call to call, so a
  // conversation's earlier turns are not computed again.
  std::vector<std::vector<int64_t>> generate(std::span<const Request> requests);

 private:
  // A place in the batch, and a sequence of the cache.
  struct Slot {
    const Request* request = nullptr;  // null while the slot is free
    std::vector<int64_t> text;         // starts with the prompt
    std::vector<int64_t> cached;       // the tokens whose keys and values the cache holds
    bool is_new = false;               // whether the model has yet to see the prompt
  };

  // These return the logits of the next token, a row for each slot.
  at::Tensor read_text(int64_t slot);
  at::Tensor read_last_tokens(const std::vector<int64_t>& slots);
  at::Tensor read_without_cache(std::span<const int64_t> text) const;

  const Gpt& gpt_;
  int64_t batch_;
  bool caches_;
  std::vector<Slot> slots_;
  std::shared_ptr<attention::Cache> cache_;
};

// Returns a continuation of one prompt.
inline std::vector<int64_t> generate(const Gpt& gpt, std::vector<int64_t> prompt,
                                     const GenerateOptions& options) {
  const Request request{std::move(prompt), options};
  return Generator(gpt).generate({&request, 1})[0];
}

}  // namespace vitpar::models
