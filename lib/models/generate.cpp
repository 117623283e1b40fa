// Runs a batch of growing texts through a model, and draws their tokens.

#include "vitpar/models/generate.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "choices.h"
#include "vitpar/core/random.h"

namespace vitpar::models {
namespace {

// A long prompt is read in pieces, so that its activations need little memory.
constexpr int64_t kMostTokensRead = 512;

void check_request(const Request& request) {
  const GenerateOptions& options = request.options;
  require(!request.prompt.empty(), "generate: the prompt needs a token");
  require(options.context > 0, "generate: the context must have room for a token; got ",
          options.context);
  require(options.temperature >= 0 && options.top_k >= 0,
          "generate: the temperature and top_k must not be negative");
  require(options.top_p >= 0 && options.top_p <= 1, "generate: top_p must be from 0 to 1; got ",
          options.top_p);
}

void check_positions(const GptOptions& model, int64_t tokens) {
  require(model.transformer.positions != nn::Positions::learned || tokens <= model.max_positions,
          "generate: a sequence of ", tokens, " tokens is longer than the ", model.max_positions,
          " learned positions; make the context at most that");
}

// Returns the tokens that the model sees of a text.
std::span<const int64_t> seen_of(std::span<const int64_t> text, const Request& request) {
  return text.last(std::min(std::ssize(text), request.options.context));
}

at::Tensor tensor_of(std::span<const int64_t> ids) {
  return at::tensor(at::IntArrayRef(ids.data(), ids.size()));
}

// std::max_element would load the best logit again for each comparison.
int64_t likeliest_token(std::span<const double> logits) {
  int64_t token = 0;
  double best = kRuledOut;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] > best) [[unlikely]] {
      best = logits[id];
      token = id;
    }
  }
  return token;
}

int64_t choose_token(std::span<double> logits, const GenerateOptions& options, int64_t step) {
  if (options.temperature == 0) {
    return likeliest_token(logits);
  }
  Choices choices(logits, options.temperature);
  if (options.top_k > 0) {
    choices.keep_likeliest(options.top_k);
  }
  if (options.top_p < 1) {
    choices.keep_mass(options.top_p);
  }
  return choices.draw(Random(options.seed, "generate").uniform(0, step));
}

// Draws the text's next token from a row of fp64 logits on the host. Returns whether the text ends.
bool add_token(const Request& request, const at::Tensor& row, std::vector<int64_t>& text) {
  const GenerateOptions& options = request.options;
  const std::span logits(row.data_ptr<double>(), static_cast<size_t>(row.numel()));
  if (options.adjust) {
    options.adjust(text, logits);
  }
  const int64_t step = std::ssize(text) - std::ssize(request.prompt);
  const int64_t id = choose_token(logits, options, step);
  if (id == options.stop) {
    return true;
  }
  text.push_back(id);
  return (options.is_complete && options.is_complete(text)) || step + 1 == options.tokens;
}

}  // namespace

Generator::Generator(const Gpt& gpt, const GeneratorOptions& options)
    : gpt_(gpt), batch_(options.batch) {
  require(batch_ > 0, "Generator: the batch must have room for a text; got ", batch_);
  const dist::Mesh& mesh = gpt.mesh();
  const bool cuts_sequence = mesh.sequence().size() > 1 || mesh.residual().size() > 1;
  caches_ = options.cache.value_or(!cuts_sequence && !gpt.options().transformer.block);
  require(!caches_ || !cuts_sequence,
          "Generator: a cache needs a mesh with no ring, Ulysses ranks or sequence parallelism");
}

std::vector<std::vector<int64_t>> Generator::generate(std::span<const Request> requests) {
  std::ranges::for_each(requests, check_request);
  if (const int64_t size = std::min(batch_, std::ssize(requests)); size > std::ssize(slots_)) {
    slots_.assign(size, {});
    cache_ = caches_ ? std::make_shared<attention::Cache>(size) : nullptr;
  }
  for (Slot& slot : slots_) {
    slot.request = nullptr;  // an earlier call may have ended with an exception
  }

  const at::NoGradGuard no_grad;
  std::vector<std::vector<int64_t>> added(requests.size());
  auto next = requests.begin();
  const auto fill = [&](Slot& slot) {
    next = std::find_if(next, requests.end(), [](const auto& r) { return r.options.tokens > 0; });
    slot.request = next == requests.end() ? nullptr : &*next++;
    if (slot.request != nullptr) {
      slot.text = slot.request->prompt;
      slot.is_new = true;
    }
  };
  const auto draw = [&](const std::vector<int64_t>& indices, const at::Tensor& logits) {
    const auto rows = logits.cpu().contiguous();
    for (int64_t row = 0; const int64_t index : indices) {
      Slot& slot = slots_[index];
      slot.is_new = false;
      if (add_token(*slot.request, rows[row++].to(at::kDouble), slot.text)) {
        added[slot.request - requests.data()].assign(
            slot.text.begin() + std::ssize(slot.request->prompt), slot.text.end());
        fill(slot);
        if (slot.request != nullptr) {
          slot.cached.clear();  // reusing another request's keys would change this one's rounding
        }
      }
    }
  };

  std::ranges::for_each(slots_, fill);
  while (std::ranges::any_of(slots_, [](const Slot& slot) { return slot.request != nullptr; })) {
    std::vector<int64_t> stepping;
    for (int64_t index = 0; index < std::ssize(slots_); ++index) {
      const Slot& slot = slots_[index];
      if (slot.request == nullptr) {
        continue;
      }
      check_positions(gpt_.options(), std::ssize(seen_of(slot.text, *slot.request)));
      // Past the context every token changes its position, so the text is read anew.
      if (!caches_) {
        draw({index}, read_without_cache(seen_of(slot.text, *slot.request)));
      } else if (slot.is_new || std::ssize(slot.text) > slot.request->options.context) {
        draw({index}, read_text(index));
      } else {
        stepping.push_back(index);
      }
    }
    if (!stepping.empty()) {
      draw(stepping, read_last_tokens(stepping));
    }
  }
  return added;
}

// A prompt has forwards of its own, so its rounding does not depend on the rest of the batch.
at::Tensor Generator::read_text(int64_t slot) {
  const auto text = seen_of(slots_[slot].text, *slots_[slot].request);
  std::vector<int64_t>& cached = slots_[slot].cached;
  // The last token is always read, for its logits.
  cached.erase(std::ranges::mismatch(cached, text.first(text.size() - 1)).in1, cached.end());
  cache_->truncate(slot, std::ssize(cached));

  at::Tensor hidden;
  while (cached.size() < text.size()) {
    std::vector<int64_t> counts(slots_.size());
    counts[slot] = std::min(std::ssize(text) - std::ssize(cached), kMostTokensRead);
    const auto piece = text.subspan(cached.size(), counts[slot]);
    hidden = gpt_.hidden_states(upload(tensor_of(piece).unsqueeze(0), gpt_.mesh().device()),
                                {.layout = gpt_.layout(counts[slot]),
                                 .cache = cache_,
                                 .positions = cache_->extend(counts).unsqueeze(0)});
    cached.insert(cached.end(), piece.begin(), piece.end());
  }
  return gpt_.logits(hidden.narrow(1, -1, 1), {gpt_.layout(1)}).squeeze(1);
}

at::Tensor Generator::read_last_tokens(const std::vector<int64_t>& slots) {
  std::vector<int64_t> counts(slots_.size());
  std::vector<int64_t> tokens;
  for (const int64_t slot : slots) {
    counts[slot] = 1;
    tokens.push_back(slots_[slot].text.back());
  }
  const auto logits = gpt_.forward(upload(tensor_of(tokens).unsqueeze(1), gpt_.mesh().device()),
                                   {.layout = gpt_.layout(1),
                                    .cache = cache_,
                                    .positions = cache_->extend(counts).unsqueeze(1)});
  for (const int64_t slot : slots) {
    slots_[slot].cached.push_back(slots_[slot].text.back());
  }
  return logits.squeeze(1);
}

at::Tensor Generator::read_without_cache(std::span<const int64_t> text) const {
  // Each rank needs a token. Attention is causal, so what follows the text has no effect on it.
  const dist::Mesh& mesh = gpt_.mesh();
  const ops::Microbatch microbatch{gpt_.layout(
      std::max(std::ssize(text), int64_t{mesh.sequence().size()} * mesh.residual().size()))};
  const auto& layout = microbatch.layout;
  const auto padded = at::zeros({1, layout.tokens()}, at::kLong);
  std::ranges::copy(text, padded.data_ptr<int64_t>());
  const auto all = gpt_.forward(upload(layout.shard(padded), mesh.device()), microbatch);
  // One sequence rank holds the last token.
  const auto own = all[0].index({layout.local().positions.eq(std::ssize(text) - 1)});
  return dist::sum(own.sum(0, /*keepdim=*/true), mesh.sequence(), dist::Loss::same);
}

}  // namespace vitpar::models
