// Stores each layer's keys and values, and attends to them with our CPU kernel or with LibTorch's.

#include "vitpar/attention/cache.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace vitpar::attention {
namespace {

// LibTorch's kernels see the keys in whole pages, since cuDNN compiles a plan for every new shape.
constexpr int64_t kCachePage = 128;
// The mask of one call has a row for each of at most this many tokens.
constexpr int64_t kMostCachedQueries = 256;

}  // namespace

// One layer's keys and values: [sequences, key heads, capacity, head_dim]. Masked entries still
// enter a matmul, so they must be finite.
struct CachedLayer {
  at::Tensor keys, values;

  void reserve(int64_t sequences, int64_t tokens, const at::Tensor& k) {
    const int64_t capacity = keys.defined() ? keys.size(2) : 0;
    require(capacity == 0 || (keys.size(1) == k.size(1) && keys.size(3) == k.size(2) &&
                              keys.dtype() == k.dtype() && keys.device() == k.device()),
            "Cache::attend: the keys differ in shape, type or device from the earlier keys of "
            "their `site`; each layer needs a name of its own");
    if (tokens <= capacity) {
      return;
    }
    const int64_t larger = round_up(std::max(tokens, capacity + capacity / 4), kCachePage);
    for (at::Tensor* stored : {&keys, &values}) {
      const auto grown = at::zeros({sequences, k.size(1), larger, k.size(2)}, k.options());
      if (capacity > 0) {
        grown.narrow(2, 0, capacity).copy_(*stored);
      }
      *stored = grown;
    }
  }
};

// One call of `Cache::attend`. The new tokens are rows: [tokens, heads, head_dim].
struct CachedCall {
  Qkv in;
  const CachedLayer& layer;
  double scale;
  int64_t window;

  // Returns the pages with the keys that queries at these positions see.
  Span keys_for(Span positions) const {
    return {std::max<int64_t>(positions.begin + 1 - window, 0) / kCachePage * kCachePage,
            round_up(positions.end, kCachePage)};
  }

  // q: [sequences, queries, heads, head_dim], with positions [sequences, queries] on its device.
  // Returns q's shape.
  at::Tensor attend_masked(const at::Tensor& q, const at::Tensor& positions, Span sequences,
                           Span keys) const {
    // A key head's query heads become more queries of that head, so no key is repeated.
    const int64_t key_heads = layer.keys.size(1);
    const int64_t sharing = q.size(2) / key_heads;
    const auto folded = q.unflatten(2, {key_heads, sharing}).transpose(1, 2).flatten(2, 3);
    const auto distance =
        positions.unsqueeze(2).sub(at::arange(keys.begin, keys.end, positions.options()));
    const auto mask = distance.ge(0)
                          .logical_and_(distance.lt(window))
                          .unsqueeze(2)
                          .expand({-1, -1, sharing, -1})
                          .flatten(1, 2)
                          .unsqueeze(1)
                          .contiguous();
    // Most CPUs multiply 16-bit matrices very slowly.
    const auto fit = [](const at::Tensor& x) { return x.is_cpu() ? widen(x) : x; };
    const auto part = [&](const at::Tensor& x) {
      return fit(narrow(narrow(x, 0, sequences), 2, keys));
    };
    return at::scaled_dot_product_attention(fit(folded).contiguous(), part(layer.keys),
                                            part(layer.values), mask, 0, false, scale)
        .unflatten(2, {q.size(1), sharing})
        .transpose(1, 2)
        .flatten(2, 3)
        .to(q.scalar_type());
  }
};

struct Cache::State {
  std::vector<int64_t> lengths;  // by sequence, with the announced tokens
  std::map<std::string, CachedLayer, std::less<>> layers;

  // The announced tokens.
  std::vector<int64_t> counts;  // by sequence
  std::vector<int64_t> sequences, positions;
  at::Tensor places;  // those two as int64 [2, tokens], uploaded when first needed

  const at::Tensor& places_on(at::Device device) {
    if (!places.defined()) {
      places = upload(at::stack({at::tensor(sequences), at::tensor(positions)}), device);
    }
    return places;
  }

  // The next two are for a step in which no sequence gains more than one token.

  at::Tensor step_with_kernel(const CachedCall& call) const {
    using ops::kernels::strided;
    const auto& [q, k, v] = call.in;
    auto output = at::empty(q.sizes(), q.options());
    ops::kernels::attend_cached({ops::kernels::type_of(q), q.size(0), k.size(1),
                                 q.size(1) / k.size(1), q.size(2), call.window,
                                 static_cast<float>(call.scale), sequences.data(), positions.data(),
                                 strided(q), strided(k), strided(v), strided(output),
                                 strided(call.layer.keys), strided(call.layer.values)});
    return output;
  }

  at::Tensor step_with_mask(const CachedCall& call) {
    const auto& [q, k, v] = call.in;
    const auto sequence = places_on(q.device())[0];
    const auto position = places[1];
    call.layer.keys.transpose(1, 2).index_put_({sequence, position}, k);
    call.layer.values.transpose(1, 2).index_put_({sequence, position}, v);

    const auto [first, last] = std::ranges::minmax(positions);
    const Span keys = call.keys_for({first, last + 1});
    const Span used{sequences.front(), sequences.back() + 1};
    if (used.size() == q.size(0)) {
      return call.attend_masked(q.unsqueeze(1), position.unsqueeze(1), used, keys).squeeze(1);
    }
    // The idle sequences in between get a query too, whose result is dropped.
    const auto rows = sequence.sub(used.begin);
    const auto all = q.new_zeros({used.size(), q.size(1), q.size(2)}).index_copy_(0, rows, q);
    const auto all_positions =
        position.new_full({used.size()}, first).index_copy_(0, rows, position);
    return call.attend_masked(all.unsqueeze(1), all_positions.unsqueeze(1), used, keys)
        .squeeze(1)
        .index_select(0, rows);
  }

  at::Tensor sequence_by_sequence(const CachedCall& call) {
    const auto& [q, k, v] = call.in;
    Tensors outputs;
    for (int64_t row = 0; row < q.size(0);) {
      const int64_t sequence = sequences[row];
      const int64_t count = std::min(lengths[sequence] - positions[row], kMostCachedQueries);
      const Span rows{row, row + count};
      const Span own{positions[row], positions[row] + count};
      narrow(call.layer.keys[sequence], 1, own).copy_(narrow(k, 0, rows).transpose(0, 1));
      narrow(call.layer.values[sequence], 1, own).copy_(narrow(v, 0, rows).transpose(0, 1));
      outputs.push_back(call.attend_masked(narrow(q, 0, rows).unsqueeze(0),
                                           narrow(places_on(q.device())[1], 0, rows).unsqueeze(0),
                                           {sequence, sequence + 1}, call.keys_for(own))[0]);
      row = rows.end;
    }
    return outputs.size() == 1 ? outputs[0] : at::cat(outputs);
  }
};

Cache::Cache(int64_t sequences) : state_(std::make_unique<State>()) {
  require(sequences > 0, "a Cache needs at least one sequence; got ", sequences);
  state_->lengths.resize(sequences);
}

Cache::~Cache() = default;

at::Tensor Cache::extend(std::span<const int64_t> counts) {
  State& state = *state_;
  require(counts.size() == state.lengths.size() && std::ranges::min(counts) >= 0,
          "Cache::extend: expected a count of 0 or more for each of ", state.lengths.size(),
          " sequences; got ", at::IntArrayRef(counts.data(), counts.size()));
  state.counts.assign(counts.begin(), counts.end());
  state.sequences.clear();
  state.positions.clear();
  state.places.reset();
  for (int64_t sequence = 0; sequence < std::ssize(counts); ++sequence) {
    for (int64_t i = 0; i < counts[sequence]; ++i) {
      state.sequences.push_back(sequence);
      state.positions.push_back(state.lengths[sequence]++);
    }
  }
  return at::tensor(state.positions);
}

int64_t Cache::length(int64_t sequence) const {
  require(sequence >= 0 && sequence < std::ssize(state_->lengths), "a Cache of ",
          state_->lengths.size(), " sequences has no sequence ", sequence);
  return state_->lengths[sequence];
}

void Cache::truncate(int64_t sequence, int64_t length) {
  require(length >= 0 && length <= this->length(sequence), "Cache::truncate: sequence ", sequence,
          " has ", this->length(sequence), " tokens, so it cannot keep ", length);
  state_->lengths[sequence] = length;
  state_->sequences.clear();  // the announcement no longer holds
}

at::Tensor Cache::attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         const ops::Microbatch& microbatch, const AttentionOptions& options) {
  State& state = *state_;
  require(q.dim() == 4 && k.dim() == 4 && k.sizes() == v.sizes() && q.numel() > 0 &&
              q.size(0) == k.size(0) && q.size(2) == k.size(2) && q.size(3) == k.size(3) &&
              k.size(1) > 0 && q.size(1) % k.size(1) == 0,
          "Cache::attend: expected [batch, heads, tokens, head_dim], with key heads that divide "
          "the query heads; got q ",
          q.sizes(), ", k ", k.sizes(), " and v ", v.sizes());
  require(q.size(0) * q.size(2) == std::ssize(state.sequences), "Cache::attend: got ",
          q.size(0) * q.size(2), " tokens, but `extend` has announced ", state.sequences.size());
  require(microbatch.layout.causal() && microbatch.layout.mesh().sequence().size() == 1 &&
              !microbatch.lengths.defined() && !microbatch.documents.defined(),
          "a Cache needs causal attention with no ring, Ulysses ranks, padding or documents");
  require(options.dropout == 0 && !(at::GradMode::is_enabled() &&
                                    (q.requires_grad() || k.requires_grad() || v.requires_grad())),
          "a Cache is for inference; call the model in evaluation mode under a NoGradGuard");
  require(!options.site.empty(), "Cache::attend needs a `site`, which names the layer");
  require(options.window.value_or(1) > 0, "Cache::attend: a sliding window needs a key; got ",
          options.window.value_or(1));

  const auto as_rows = [](const at::Tensor& x) {
    const auto rows = x.transpose(1, 2).flatten(0, 1);
    return rows.stride(2) == 1 ? rows : rows.contiguous();
  };
  CachedLayer& layer = state.layers[std::string(options.site)];
  const int64_t longest = std::ranges::max(state.lengths);
  const CachedCall call{{as_rows(q), as_rows(k), as_rows(v)},
                        layer,
                        options.scale.value_or(1 / std::sqrt(q.size(3))),
                        options.window.value_or(longest)};
  layer.reserve(std::ssize(state.lengths), longest, call.in.k);

  at::Tensor output;
  if (std::ranges::max(state.counts) > 1) {
    output = state.sequence_by_sequence(call);
  } else if (q.is_cpu() && ops::kernels::has_decoding_kernels() &&
             ops::kernels::has_kernel(ops::Kernel::attention, q, {k, v})) {
    output = state.step_with_kernel(call);
  } else {
    output = state.step_with_mask(call);
  }
  return output.unflatten(0, {q.size(0), q.size(2)}).transpose(1, 2);
}

}  // namespace vitpar::attention
