// What attention asks of LibTorch and of the network, which decides its speed on a GPU.

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <map>
#include <set>

#include "attention/tensors.h"
#include "attention_case.h"

namespace vitpar::test {
namespace {

thread_local std::map<std::string, int> operation_counts;

// How often `body` calls each of LibTorch's operations on this thread.
std::map<std::string, int> count_operations(const std::function<void()>& body) {
  operation_counts.clear();
  const auto callback = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
        ++operation_counts[call.name()];
        return nullptr;
      }));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(callback); });
  body();
  return operation_counts;
}

// The next three stand in on the CPU for LibTorch's flash attention over sequences of different
// lengths. Tensors are [tokens, heads, head_dim], and the log-sum-exp is [heads, tokens].
struct Sequence {
  Span queries, keys;
};

// From `first` on, the arguments are cum_seq_q, cum_seq_k, max_q and max_k.
std::vector<Sequence> sequences_of(c10::ArrayRef<c10::IValue> arguments, size_t first) {
  const auto bounds = arguments.slice(first, 4);
  const auto queries = bounds[0].toTensor().accessor<int32_t, 1>();
  const auto keys = bounds[1].toTensor().accessor<int32_t, 1>();
  REQUIRE(queries.size(0) == keys.size(0));
  std::vector<Sequence> sequences;
  for (int64_t i = 1; i < queries.size(0); ++i) {
    sequences.push_back({{queries[i - 1], queries[i]}, {keys[i - 1], keys[i]}});
    CHECK(sequences.back().queries.size() <= bounds[2].toInt());
    CHECK(sequences.back().keys.size() <= bounds[3].toInt());
  }
  return sequences;
}

at::Tensor as_sample(const c10::IValue& packed, Span tokens) {
  return narrow(packed.toTensor(), 0, tokens).transpose(0, 1).unsqueeze(0);
}

void flash_forward_on_cpu(const c10::OperatorHandle& /*operation*/, torch::jit::Stack* stack) {
  const auto in = std::exchange(*stack, {});
  Tensors outputs, sums;
  for (const auto& [queries, keys] : sequences_of(in, 3)) {
    const auto result = attention::tiled_forward(
        {.scale = in[10].toDouble(), .causal = in[8].toBool()},
        {as_sample(in[0], queries), as_sample(in[1], keys), as_sample(in[2], keys)});
    outputs.push_back(result.output[0].transpose(0, 1));
    sums.push_back(result.logsumexp[0]);
  }
  *stack = {at::cat(outputs), at::cat(sums, 1), at::empty({2}), at::empty({}), at::empty({0})};
}

void flash_backward_on_cpu(const c10::OperatorHandle& /*operation*/, torch::jit::Stack* stack) {
  const auto in = std::exchange(*stack, {});
  Tensors q, k, v;
  for (const auto& [queries, keys] : sequences_of(in, 6)) {
    const auto grads = attention::tiled_backward(
        {.scale = in[14].toDouble(), .causal = in[11].toBool()},
        {as_sample(in[1], queries), as_sample(in[2], keys), as_sample(in[3], keys)},
        {as_sample(in[4], queries), narrow(in[5].toTensor(), 1, queries).unsqueeze(0)},
        as_sample(in[0], queries));
    q.push_back(grads.q[0].transpose(0, 1));
    k.push_back(grads.k[0].transpose(0, 1));
    v.push_back(grads.v[0].transpose(0, 1));
  }
  *stack = {at::cat(q), at::cat(k), at::cat(v)};
}

// Ten documents in each of two samples, which end at different tokens.
at::Tensor packed_documents(int64_t tokens) {
  return at::arange(2 * tokens, at::kLong).mul(10).floor_divide(tokens + 3).view({2, tokens});
}

}  // namespace

TEST_CASE("one call for sequences of different lengths equals a call for each",
          "[attention][device]") {
  torch::Library stand_in(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  stand_in.impl("_flash_attention_forward",
                torch::CppFunction::makeFromBoxedFunction<&flash_forward_on_cpu>());
  stand_in.impl("_flash_attention_backward",
                torch::CppFunction::makeFromBoxedFunction<&flash_backward_on_cpu>());

  // The windows cover everything; they leave gaps and span samples; they have one query each.
  using Windows = std::vector<attention::Window>;
  const int which = GENERATE(0, 1, 2);
  const std::vector<Windows> choices{
      {{{0, 1}, {0, 4}, {0, 4}}, {{0, 1}, {4, 9}, {4, 9}}, {{1, 3}, {0, 9}, {0, 9}}},
      {{{0, 2}, {1, 4}, {0, 7}}, {{2, 3}, {0, 2}, {1, 2}}, {{2, 3}, {5, 9}, {4, 6}}},
      {{{0, 1}, {8, 9}, {0, 5}}, {{2, 3}, {0, 1}, {2, 9}}}};
  const attention::Kernel kernel{.scale = 0.2, .causal = which == 0, .windows = choices[which]};
  const auto run = [&](at::ScalarType type, const auto& forward, const auto& backward) {
    const auto make = [&](const char* name, int64_t heads) {
      return noise(name, {3, 9, heads, 16}, at::kBFloat16).to(type).transpose(1, 2);
    };
    const attention::Qkv in{make("q", 4), make("k", 2), make("v", 2)};
    const attention::KernelResult result = forward(kernel, in);
    const attention::Qkv grads = backward(kernel, in, result, make("grad", 4));
    return Tensors{result.output, result.logsumexp.exp(), grads.q, grads.k, grads.v};
  };
  CAPTURE(which);
  const bool is_real = device().is_cuda();
  check_close(run(is_real ? at::kBFloat16 : at::kDouble, attention::varlen_forward,
                  attention::varlen_backward),
              run(at::kDouble, attention::kernel_forward, attention::kernel_backward),
              is_real ? 2e-2 : 1e-12);
}

TEST_CASE("the kernel calls of a ring step do not grow with the documents", "[attention]") {
  const auto calls = on_ranks(2, [](const dist::World& world) {
    const ops::Microbatch microbatch{
        .layout = {dist::Mesh(world, {.ring = 2}), {.tokens = 400, .causal = true}},
        .documents = at::arange(800, at::kLong).floor_divide(7).view({2, 400})};
    const auto own = microbatch.layout.ring_spans(world.rank());
    return attention::blocks_between(own, own, microbatch.segments(2), {.causal = true}).size();
  });
  // Rank 1's two spans are neighbours, so a document crosses from one to the other.
  CHECK(calls[0] == 2);
  CHECK(calls[1] <= 3);
}

TEST_CASE("a window skips the scores and the ring hops that it hides", "[attention]") {
  // Each rank's two spans have 8 tokens, and the spans before them are its two neighbours'.
  constexpr int kRanks = 6;
  const auto [window, hops] =
      GENERATE(std::pair<int64_t, int>{1, 0}, std::pair<int64_t, int>{9, 2},
               std::pair<int64_t, int>{10, 4}, std::pair<int64_t, int>{96, 5});
  const AttentionCase test{.tokens = 96, .causal = true, .window = window};
  CAPTURE(test);
  Trace trace;
  const auto attend = [&](const dist::World& world) {
    const dist::SequenceLayout layout(dist::Mesh(world, {.ring = kRanks}), {test.tokens, true});
    Tensors own;
    for (const auto& input : test.inputs(at::kDouble)) {
      own.push_back(layout.shard(input, 2));
    }
    test.attend(own, layout);
  };
  run_ranks(kRanks, attend, {.trace = &trace});
  CHECK(std::ranges::count(trace[0], std::string("exchange"), &dist::Operation::name) == hops);

  const auto blocks = attention::blocks_between({{50, 90}}, {{0, 50}}, {{{0, 1}, {0, 90}}},
                                                {.causal = true, .band = 8});
  REQUIRE(blocks.size() == 1);
  CHECK(blocks[0].queries == Span{0, 7});
  CHECK(blocks[0].keys == Span{43, 50});
}

TEST_CASE("flash attention's own rule for a window, over all blocks, gives the definition",
          "[attention]") {
  for (uint64_t trial = 0; trial < 300; ++trial) {
    uint64_t next = 0;
    const auto draw = [&](int64_t limit) {
      return static_cast<int64_t>(Random(0, "bands").bits(trial, next++) % limit);
    };
    const int64_t tokens = 12 + draw(30);
    const int64_t parts = 1 + draw(4);
    const int64_t band = 1 + draw(tokens);
    const std::array starts{draw(tokens), draw(tokens)};  // of each sample's second document
    std::vector<ops::Microbatch::Segment> segments;
    for (int64_t sample = 0; sample < 2; ++sample) {
      segments.push_back({{sample, sample + 1}, {0, starts.at(sample)}});
      segments.push_back({{sample, sample + 1}, {starts.at(sample), tokens}});
    }
    // The last span is the longest, like the two neighbouring spans of a ring's last rank.
    std::vector<Span> spans;
    spans.reserve(parts);
    for (int64_t part = 0; part < parts; ++part) {
      spans.push_back(split(tokens, parts + 1, part));
    }
    spans.back().end = tokens;

    std::vector<int> seen(2 * tokens * tokens);
    for (const auto& block :
         attention::blocks_between(spans, spans, segments, {.causal = true, .band = band})) {
      const attention::Window all{{0, 1}, {0, block.queries.size()}, {0, block.keys.size()}};
      for (const auto& window :
           block.kernel.windows.empty() ? std::vector{all} : block.kernel.windows) {
        const attention::Kernel call = block.kernel.within(window);
        const int64_t queries = window.queries.size(), keys = window.keys.size();
        const auto left = attention::flash_window(
            call, {at::empty({0, 0, queries, 0}), at::empty({0, 0, keys, 0})});
        // The kernel counts from the lower right corner. With a window, "no limit" to the right
        // stands for as many keys as there are.
        const bool is_local = left.value_or(-1) >= 0 && left < keys;
        const int64_t right = call.causal ? 0 : (is_local ? keys : tokens);
        for (int64_t i = 0; i < queries; ++i) {
          const int64_t middle = i + keys - queries;
          for (int64_t j = is_local ? std::max<int64_t>(middle - left.value_or(0), 0) : 0;
               j < std::min(keys, middle + right + 1); ++j) {
            ++seen.at((call.first_sample * tokens + call.first_query + i) * tokens +
                      call.first_key + j);
          }
        }
      }
    }
    std::vector<int> expected;
    for (const int64_t start : starts) {
      for (int64_t i = 0; i < tokens * tokens; ++i) {
        const int64_t query = i / tokens, key = i % tokens;
        expected.push_back(
            key <= query && query - key < band && (key >= start) == (query >= start) ? 1 : 0);
      }
    }
    CAPTURE(trial);
    REQUIRE(seen == expected);
  }
}

TEST_CASE("one rank neither repeats grouped keys nor merges documents", "[attention][device]") {
  const AttentionCase test{
      .key_heads = 2,
      .tokens = 64,
      .head_dim = 64,
      .causal = true,
      .documents = GENERATE(false, true) ? packed_documents(64) : at::Tensor()};
  CAPTURE(test);
  Tensors actual;
  auto counts = count_operations([&] { actual = test.actual(dist::Mesh(alone()), at::kBFloat16); });
  check_close(actual, test.expected(), 2e-2);
  CHECK(counts["aten::empty"] > 0);
  for (const char* name :
       {"aten::repeat_interleave", "aten::index_add_", "vitpar::merge", "aten::lerp_"}) {
    CAPTURE(name);
    CHECK(counts[name] == 0);
  }
}

TEST_CASE("heads are evenly grouped if each of their key heads serves as many", "[attention]") {
  for (int64_t sharing = 1; sharing <= 4; ++sharing) {
    for (int64_t begin = 0; begin < 12; ++begin) {
      std::map<int64_t, int> uses;
      for (int64_t end = begin + 1; end <= 16; ++end) {
        ++uses[(end - 1) / sharing];
        const bool even = std::ranges::all_of(
            uses, [&](const auto& entry) { return entry.second == uses.begin()->second; });
        CAPTURE(sharing, begin, end);
        REQUIRE(attention::detail::are_evenly_grouped({begin, end}, sharing) == even);
      }
    }
  }
}

TEST_CASE("a relay takes keys of any lengths round the ring in two buffers",
          "[attention][device]") {
  constexpr int kRanks = 5;
  const auto keys_of = [](int rank) { return noise(concat("keys ", rank), {2, 3, rank + 1, 4}); };
  const auto results = on_ranks(kRanks, [&](const dist::World& world) {
    const auto owner = [&](int step) { return (world.rank() + kRanks - step) % kRanks; };
    std::vector<attention::Relay::Stop> stops(kRanks);
    for (int step = 0; step < kRanks; ++step) {
      stops[step] = {step, owner(step) + 1};
    }
    const auto own = keys_of(world.rank());
    attention::Relay relay(dist::Mesh(world, {.ring = kRanks}).ring(), stops, own, at::kDouble);
    relay.receive(0).k.copy_(own);
    relay.receive(0).v.copy_(-own);
    Tensors seen;  // kept, so that no address is used twice by chance
    std::set<const void*> addresses;
    bool all_arrived = true;
    for (int step = 1; step <= kRanks; ++step) {
      relay.pass_on(step - 1);
      const auto [k, v] = relay.receive(step);
      all_arrived = all_arrived && k.equal(keys_of(owner(step))) && v.equal(-k);
      addresses.insert(seen.emplace_back(k).const_data_ptr());
    }
    return std::pair{all_arrived, addresses.size()};
  });
  CHECK(results == std::vector(kRanks, std::pair{true, size_t{2}}));
}

TEST_CASE("with even heads, Ulysses copies no more often for more ranks", "[attention]") {
  const auto passes_with = [](int ranks) {
    return on_ranks(ranks, [&](const dist::World& world) {
      const attention::Ulysses ulysses(dist::Mesh(world, {.ulysses = ranks}).ulysses(), 24);
      attention::HeadSpans heads;
      for (int rank = 0; rank < ranks; ++rank) {
        heads.push_back(split(12, ranks, rank));
      }
      const auto x = noise("x", {2, 12, 24 / ranks, 8});
      at::Tensor back;
      auto counts = count_operations(
          [&] { back = ulysses.to_tokens(ulysses.to_heads({x}, {heads}), {heads})[0]; });
      require(back.equal(x), "the round trip changed the tensor");
      return counts["aten::copy_"] + counts["aten::add_"];
    })[0];
  };
  CHECK(passes_with(2) > 0);
  CHECK(passes_with(6) == passes_with(2));
}

}  // namespace vitpar::test
