#include "vitpar/dist/parameter.h"

#include "support/check.h"

namespace vitpar::test {

TEST_CASE("a rank's box of a parameter is that box of the whole", "[dist][device]") {
  const auto options = at::TensorOptions(at::kDouble).device(device());
  const dist::Record record{"w", {13, 11}, {.std = 0.5}};
  const auto whole = dist::make_parameter({record}, 3, options);
  const Random random(0, "boxes");
  for (uint64_t trial = 0; trial < 20; ++trial) {
    auto part = record;
    for (uint64_t dim = 0; dim < 2; ++dim) {
      const auto parts = static_cast<int64_t>(1 + random.bits(trial, dim) % 5);
      const auto index = static_cast<int64_t>(random.bits(trial, dim + 2) % parts);
      part.box.push_back(split(record.shape[dim], parts, index));
    }
    CHECK(at::equal(dist::make_parameter({part}, 3, options),
                    narrow(narrow(whole, 0, part.box[0]), 1, part.box[1])));
  }
  CHECK(at::equal(dist::make_parameter({record}, 3, options.dtype(at::kFloat)).to(at::kDouble),
                  whole));
  CHECK_FALSE(at::equal(dist::make_parameter({record}, 4, options), whole));
}

TEST_CASE("fusing and padding change no record's values", "[dist]") {
  const dist::Record query{"query", {4, 3}, {.std = 1}};
  const dist::Record key{"key", {4, 3}, {.std = 1}};
  const auto fused = dist::make_parameter({query, key}, 1, at::kFloat, 5);
  REQUIRE(fused.sizes() == at::IntArrayRef{10, 3});
  const auto held = dist::pieces("ignored", fused);
  REQUIRE(held.size() == 2);
  CHECK(held[1].record.name == "key");
  CHECK(at::equal(held[1].of(fused), dist::make_parameter({key}, 1, at::kFloat)));
  CHECK_FALSE(at::equal(held[0].of(fused), held[1].of(fused)));
  CHECK(fused.slice(0, 8).count_nonzero().item<int64_t>() == 0);
  CHECK_THROWS_AS(dist::make_parameter({query, {"odd", {4, 2}}}, 1, at::kFloat), InputError);
}

TEST_CASE("records survive hooks and casts, and a foreign parameter is whole", "[dist]") {
  const auto ours = dist::make_parameter({{"ours", {2}, {.mean = 1}}}, 1, at::kFloat);
  ours.register_hook([](const at::Tensor& grad) { return grad; });
  ours.set_data(ours.detach().to(at::kDouble));
  CHECK(dist::pieces("other", ours)[0].record.name == "ours");

  const auto foreign = dist::pieces("theirs", at::zeros({2, 3, 4}));
  CHECK(foreign[0].record.name == "theirs");
  CHECK(foreign[0].record.box == std::vector<Span>{{0, 2}, {0, 3}, {0, 4}});
}

}  // namespace vitpar::test
