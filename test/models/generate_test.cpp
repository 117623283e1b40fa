// The key/value cache, batches of prompts, drawing tokens and streaming their text.

#include "vitpar/models/generate.h"

#include <ATen/Version.h>

#include "commands/generation_text.h"
#include "data/unicode.h"
#include "models/choices.h"
#include "support/check.h"
#include "support/layouts.h"
#include "vitpar/ops/matmul.h"

namespace vitpar::test {
namespace {

using TokenIds = std::vector<int64_t>;

constexpr int kDrawnVocabulary = 23;

TokenIds draw_ids(Dice& dice, int count) {
  TokenIds ids(count);
  std::ranges::generate(ids, [&] { return dice.between(0, kDrawnVocabulary - 1); });
  return ids;
}

models::GptOptions draw_decoder(Dice& dice, int positions) {
  const auto coin = [&] { return dice.between(0, 1) == 1; };
  nn::TransformerOptions shape{.layers = 2, .hidden = 24, .heads = 4, .init_std = 0.3};
  shape.query_groups = dice.one_of<int64_t>({2, 4});
  shape.head_size = dice.one_of<int64_t>({6, 8, 20});
  shape.qk_norm = coin();
  shape.parallel_residual = coin();
  shape.activation = coin() ? nn::Activation::swiglu : nn::Activation::gelu;
  using enum nn::Positions;
  shape.positions = dice.one_of<nn::Positions>({learned, sinusoidal, rotary, rotary, rotary});
  if (shape.positions == rotary) {
    shape.rotated_layers = {coin(), true};
    shape.rope_scaling = {.kind = static_cast<ops::RopeScaling::Kind>(dice.between(0, 2)),
                          .factor = 4,
                          .original_context = 16};
  }
  if (coin()) {
    shape.window = dice.between(1, positions / 3);
    shape.windowed_layers = {true, coin()};
  }
  return {shape, kDrawnVocabulary, positions, coin()};
}

// Requests that keep the logits of each of their tokens.
struct Recorded {
  Recorded(int seed, int count, int context) : logits(count) {
    Dice dice(seed);
    for (Tensors& own : logits) {
      const auto keep = [&own](std::span<const int64_t>, std::span<double> row) {
        own.push_back(at::tensor(at::ArrayRef<double>(row.data(), row.size())));
      };
      requests.push_back({draw_ids(dice, dice.between(1, context + 2)),
                          {.tokens = dice.between(0, 7),
                           .context = context,
                           .temperature = dice.one_of<double>({0, 2}),
                           .stop = 3,
                           .seed = static_cast<uint64_t>(dice.between(0, 99)),
                           .adjust = keep,
                           .top_p = 0.9}});
    }
  }

  std::vector<TokenIds> run_each_alone(const models::Gpt& gpt, bool cache) const {
    std::vector<TokenIds> added;
    added.reserve(requests.size());
    for (const auto& request : requests) {
      added.push_back(models::Generator(gpt, {.cache = cache}).generate({&request, 1})[0]);
    }
    return added;
  }

  at::Tensor all_logits() const {
    Tensors all;
    for (const Tensors& own : logits) {
      all.insert(all.end(), own.begin(), own.end());
    }
    return at::stack(all);
  }

  std::vector<Tensors> logits;
  std::vector<models::Request> requests;
};

// Decodes bytes as SentencePiece does, with U+FFFD for each one that is not part of a character.
struct ReplacingBytes : data::Tokenizer {
  std::string decode(std::span<const int64_t> ids) const override {
    const std::string bytes(ids.begin(), ids.end());
    std::string text;
    for (std::string_view rest = bytes; !rest.empty();) {
      const auto [code, size] = data::first_letter(rest);
      text += code < 0 ? "\uFFFD" : rest.substr(0, size);
      rest.remove_prefix(size);
    }
    return text;
  }
  void append(std::string_view /*text*/, Ids& /*ids*/) const override {}
  size_t last_cut(std::string_view /*text*/) const override { return 0; }
  std::string name_of(int64_t /*id*/) const override { return ""; }
  std::string to_json() const override { return ""; }
};

}  // namespace

TEST_CASE("a cache gives the whole forward's logits, however the tokens arrive",
          "[generate][device]") {
  const int seed = GENERATE(range(0, 24));
  CAPTURE(seed);
  Dice dice(seed);
  // The long texts make the cache grow, and take more than one call of attention.
  const int length = seed % 6 == 0 ? 400 : 20;
  const models::Gpt gpt(draw_decoder(dice, length), {dist::Mesh(alone()), 1, at::kDouble});
  const at::NoGradGuard no_grad;
  const auto texts = at::tensor(draw_ids(dice, 3 * length)).view({3, length}).to(device());
  const auto whole = gpt.forward(texts, {gpt.layout(length)});

  const auto cache = std::make_shared<attention::Cache>(3);
  for (int round = 0; round < 12; ++round) {
    const int most = round % 3 == 0 ? length * 4 / 5 : 1;
    TokenIds counts;
    Tensors tokens, expected;
    for (int sequence = 0; sequence < 3; ++sequence) {
      const auto before = static_cast<int>(cache->length(sequence));
      const int kept = before == length || round == 7 ? dice.between(0, before * 3 / 4) : before;
      cache->truncate(sequence, kept);
      counts.push_back(dice.between(sequence == round % 3 ? 1 : 0, std::min(most, length - kept)));
      tokens.push_back(texts[sequence].narrow(0, kept, counts.back()));
      expected.push_back(whole[sequence].narrow(0, kept, counts.back()));
    }
    const auto logits = gpt.forward(
        at::cat(tokens).unsqueeze(1),
        {.layout = gpt.layout(1), .cache = cache, .positions = cache->extend(counts).unsqueeze(1)});
    CHECK(error(logits.squeeze(1), at::cat(expected)) < 1e-12);
  }
}

TEST_CASE("a cache attends in fp32 and in 16 bits as attention does in fp64",
          "[generate][device]") {
  // A GPU's fp32 attention builds each matmul from several in TF32.
  const auto [type, tolerance] =
      GENERATE(std::pair{at::kFloat, device().is_cpu() ? 1e-5 : 1e-4}, std::pair{at::kHalf, 2e-3},
               std::pair{at::kBFloat16, 1e-2});
  const auto [head_dim, key_heads, window] =
      GENERATE(std::array{64, 2, 200}, std::array{21, 6, 7}, std::array{8, 1, 130});
  CAPTURE(type, head_dim);
  constexpr int kTokens = 140, kPrompt = 120;
  const attention::AttentionOptions options{.site = "layer", .window = window};
  const auto qkv = noise("qkv", {2, 6 + 2 * key_heads, kTokens, head_dim}, type);
  const auto parts_of = [&, heads = key_heads](const at::Tensor& x) {
    return x.split_with_sizes({6, heads, heads}, 1);
  };
  const auto microbatch = [](int64_t tokens) {
    return ops::Microbatch{{dist::Mesh(alone()), {.tokens = tokens, .causal = true}}};
  };
  const auto wide = parts_of(qkv.to(at::kDouble));
  const auto expected = attention::attend(wide[0], wide[1], wide[2], microbatch(kTokens), options);

  attention::Cache cache(3);
  for (Span span{0, kPrompt}; span.end <= kTokens; span = {span.end, span.end + 1}) {
    cache.extend(TokenIds{span.size(), 0, span.size()});
    const auto in = parts_of(narrow(qkv, 2, span));
    CHECK(error(cache.attend(in[0], in[1], in[2], microbatch(span.size()), options),
                narrow(expected, 2, span)) < tolerance);
  }
}

TEST_CASE("a cache refuses what it would get wrong", "[generate]") {
  auto shape = nn::TransformerOptions{.layers = 1, .hidden = 8, .heads = 2};
  shape.attention_dropout = 0.5;
  models::Gpt gpt({shape, 5, 4});
  const auto cache = std::make_shared<attention::Cache>(2);
  const auto tokens = at::zeros({1, 2}, at::kLong);
  ops::Microbatch microbatch{.layout = gpt.layout(2), .seed = 1, .first_sample = 0, .cache = cache};
  CHECK_THROWS_WITH(gpt.forward(tokens, microbatch), ContainsSubstring("needs its `positions`"));
  microbatch.positions = cache->extend(TokenIds{2, 0}).unsqueeze(0);
  gpt.eval();
  CHECK_THROWS_WITH(gpt.forward(tokens, microbatch), ContainsSubstring("NoGradGuard"));
  const at::NoGradGuard no_grad;
  gpt.train();
  CHECK_THROWS_WITH(gpt.forward(tokens, microbatch), ContainsSubstring("evaluation mode"));
  gpt.eval();
  cache->extend(TokenIds{1, 2});
  CHECK_THROWS_WITH(gpt.forward(tokens, microbatch), ContainsSubstring("has announced 3"));
  CHECK_THROWS_WITH(cache->extend(TokenIds{1}), ContainsSubstring("each of 2 sequences"));
  CHECK_THROWS_WITH(cache->truncate(1, 3), ContainsSubstring("cannot keep 3"));
  CHECK_THROWS_WITH(models::generate(gpt, {1}, {.tokens = 6, .context = 9}),
                    ContainsSubstring("5 tokens is longer than the 4 learned positions"));
}

TEST_CASE("a cached batch gives each prompt what it gets alone with no cache, under any layout",
          "[generate][device]") {
  const int seed = GENERATE(range(0, 12));
  CAPTURE(seed);
  Dice dice(seed);
  const auto options = draw_decoder(dice, 9);
  const Recorded alone_each(seed, 7, 9);
  const auto expected = alone_each.run_each_alone(
      models::Gpt(options, {dist::Mesh(alone()), 1, at::kDouble}), /*cache=*/false);

  const auto shape =
      std::array<dist::MeshShape, 4>{{{}, {.tensor = 2}, {.pipeline = 2}, {.ring = 2}}}[seed % 4];
  const nn::Stages stages = shape.pipeline > 1 ? nn::Stages{{0, 1}} : nn::Stages{};
  for (const auto& [added, logits] : on_ranks(seed % 4 == 0 ? 1 : 2, [&](const dist::World& world) {
         const models::Gpt gpt(options, {dist::Mesh(world, shape), 1, at::kDouble}, stages);
         const Recorded batch(seed, 7, 9);
         auto tokens = models::Generator(gpt, {.batch = 3}).generate(batch.requests);
         return std::pair(std::move(tokens), batch.all_logits());
       })) {
    CHECK(added == expected);
    CHECK(error(logits, alone_each.all_logits()) < 1e-12);
  }
}

TEST_CASE("a generator's next call may share any start with the last, or be very long",
          "[generate][device]") {
  Dice dice(5);
  const models::Gpt gpt(draw_decoder(dice, 600), {dist::Mesh(alone()), 1, at::kDouble});
  models::Generator generator(gpt);
  TokenIds text;
  for (const auto& [dropped, more] : {std::pair{0, 3}, {0, 2}, {5, 0}, {4, 550}}) {
    text.resize(text.size() - dropped);
    std::ranges::copy(draw_ids(dice, more), std::back_inserter(text));
    Recorded reused(0, 1, 600), fresh(0, 1, 600);
    for (Recorded* each : {&reused, &fresh}) {
      each->requests[0].prompt = text;
      each->requests[0].options.tokens = 3;
      each->requests[0].options.stop.reset();
    }
    std::ranges::copy(generator.generate(reused.requests)[0], std::back_inserter(text));
    fresh.run_each_alone(gpt, /*cache=*/false);
    CHECK(error(reused.all_logits(), fresh.all_logits()) < 1e-12);
  }
}

#ifdef __x86_64__
TEST_CASE("with our kernels, the rest of the batch changes no bit of a text's logits",
          "[generate]") {
  if (!__builtin_cpu_is("amd") || !at::get_cpu_capability().starts_with("AVX")) {
    SKIP("LibTorch's matmuls may run here, and those sum in an order that depends on the rows");
  }
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  const int seed = GENERATE(range(0, 3));
  Dice dice(seed);
  const models::Gpt gpt(draw_decoder(dice, 80), {.dtype = type});
  const Recorded batch(seed, 12, 80), alone_each(seed, 12, 80);
  CHECK(models::Generator(gpt, {.batch = 7}).generate(batch.requests) ==
        alone_each.run_each_alone(gpt, /*cache=*/true));
  CHECK(at::equal(batch.all_logits(), alone_each.all_logits()));
}
#endif

TEST_CASE("a few rows times a weight are right for any sizes and strides", "[generate][device]") {
  const auto [type, tolerance] = GENERATE(std::pair{at::kFloat, 1e-6}, std::pair{at::kHalf, 1e-3},
                                          std::pair{at::kBFloat16, 8e-3});
  for (int seed = 0; seed < 30; ++seed) {
    Dice dice(seed);
    const int rows = dice.between(1, 66), columns = dice.between(1, seed < 3 ? 2000 : 110);
    const int depth = dice.between(1, 100);
    CAPTURE(type, rows, columns, depth);
    const auto x = noise("x", {rows, depth + seed % 3}, type).narrow(1, seed % 3, depth);
    const auto weight = noise("weight", {columns, depth + seed % 2}, type).narrow(1, 0, depth);
    const auto bias = seed % 5 < 3 ? noise("bias", {columns}, type) : at::Tensor();
    const auto product = x.to(at::kDouble).mm(weight.to(at::kDouble).t());
    CHECK(error(ops::matmul(x, weight.t(), bias), bias.defined() ? product + bias : product) <
          tolerance);
  }
}

TEST_CASE("top-k, top-p and the draw agree with sorting the whole vocabulary", "[generate]") {
  for (int seed = 0; seed < 100; ++seed) {
    Dice dice(seed);
    const int size = dice.one_of<int>({1, 5, 70, 5000});
    // Rounding makes ties.
    auto row = noise(concat("logits", seed), {size}).cpu().mul(8).round().div(8);
    const double temperature = dice.one_of<double>({0.1, 1, 30});
    const int top_k = dice.one_of<int>({1, 3, 100, size});
    const double top_p = dice.one_of<double>({0, 0.317, 0.913});
    const double uniform = dice.between(0, 999) * 0.000997 + 1e-7;
    CAPTURE(seed, size, temperature, top_k, top_p, uniform);

    auto [sorted, ids] = row.div(temperature).sort(/*stable=*/true, 0, /*descending=*/true);
    const auto count_below = [](const at::Tensor& logits, double mass) {
      return logits.softmax(0).cumsum(0).lt(mass).sum().item<int64_t>();
    };
    const int64_t kept = count_below(sorted.slice(0, 0, top_k), top_p) + 1;

    models::Choices choices({row.data_ptr<double>(), static_cast<size_t>(size)}, temperature);
    choices.keep_likeliest(top_k);
    choices.keep_mass(top_p);
    CHECK(at::equal(row.isfinite().nonzero().flatten(), ids.slice(0, 0, kept).msort()));
    CHECK(choices.draw(uniform) ==
          ids[count_below(sorted.slice(0, 0, kept), uniform)].item<int64_t>());
  }
  std::array broken{0.0, std::nan("")};
  CHECK_THROWS_WITH(models::Choices(broken, 1), ContainsSubstring("not finite"));
}

TEST_CASE("streamed text comes in whole characters, and never shows a string that is cut",
          "[generate]") {
  const std::array<std::shared_ptr<const data::Tokenizer>, 2> tokenizers{
      data::Tokenizer::open(), std::make_shared<ReplacingBytes>()};
  const std::vector<std::string> letters{"a", "b", "é", "€", "😀"};
  for (int seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const auto draw_text = [&](int count) {
      std::string text;
      for (int i = 0; i < count; ++i) {
        text += dice.one_of(letters);
      }
      return text;
    };
    const std::string text = draw_text(30) + "\uFFFD";
    const train::StopStrings stops{.cut = {draw_text(dice.between(1, 4))}};
    const std::string& stop = stops.cut[0];
    CAPTURE(text, stop);
    train::TextStream stream(*tokenizers[seed % 2], {'a', 'b'}, stops);
    std::string shown;
    for (size_t i = 0; i < text.size() && !stream.add(static_cast<uint8_t>(text[i])); ++i) {
      shown += stream.take();
      REQUIRE(data::find_invalid_utf8(shown) == std::string::npos);
      REQUIRE(i + 1 - shown.size() < 3 + std::max<size_t>(stop.size(), 4));
    }
    stream.finish();
    CHECK(shown + stream.take() == text.substr(0, text.find(stop)));
  }
}

}  // namespace vitpar::test
