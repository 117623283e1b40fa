#include "vitpar/ops/dropout.h"

#include "support/check.h"

namespace vitpar::test {

TEST_CASE("both mask makers give the bits that define a mask", "[ops][device]") {
  const Random draws(0, "mask cases");
  for (uint64_t trial = 0; trial < 20; ++trial) {
    const auto draw = [&](uint64_t index, int bits) {
      return static_cast<int64_t>(draws.bits(trial, index) >> (64 - bits));
    };
    const std::vector<int64_t> starts{0, draw(0, 6), draw(1, 45)};
    const ops::MaskRows rows{.random = Random(trial, "site"),
                             .probability = 0.25,
                             .samples = Span{0, 2}.shifted(draw(2, 40)),
                             .starts = at::tensor(starts).to(device()),
                             .width = 1 + draw(3, 5)};
    const auto expected = at::empty({2, 3, rows.width}, at::kBool);
    auto* out = expected.data_ptr<bool>();
    for (int64_t sample = rows.samples.begin; sample < rows.samples.end; ++sample) {
      for (const int64_t start : starts) {
        for (int64_t i = start; i < start + rows.width; ++i) {
          const uint32_t word = rows.random.block(sample, i / 8)[i % 8 / 2];
          *out++ = static_cast<uint16_t>(word >> (i % 2 * 16)) >= 16384;
        }
      }
    }
    CHECK(at::equal(ops::keep_mask(rows).cpu(), expected));
    CHECK(at::equal(ops::keep_mask_reference(rows).cpu(), expected));
  }
}

TEST_CASE("dropout drops its share, by sample and site, and backward agrees", "[ops][device]") {
  const dist::SequenceLayout layout(dist::Mesh(alone()), {.tokens = 50});
  const auto x = leaf(at::ones({4, 50, 301}, at::TensorOptions(at::kDouble).device(device())));
  const auto y = ops::dropout(x, 0.2, "a", {.layout = layout, .seed = 1, .first_sample = 8});
  CHECK_THAT(y.eq(0).to(at::kDouble).mean().item<double>(), WithinAbs(0.2, 0.005));
  CHECK(y.max().item<double>() == 1.25);
  y.sum().backward();
  CHECK(at::equal(x.grad(), y));

  const auto sample = x.narrow(0, 0, 1);
  CHECK(at::equal(ops::dropout(sample, 0.2, "a", {layout, 1, 10})[0], y[2]));
  CHECK_FALSE(at::equal(y[1], y[2]));
  CHECK_FALSE(at::equal(y[1][0], y[1][1]));
  CHECK_FALSE(at::equal(ops::dropout(sample, 0.2, "b", {layout, 1, 10})[0], y[2]));
  CHECK_FALSE(at::equal(ops::dropout(sample, 0.2, "a", {layout, 2, 10})[0], y[2]));
  CHECK_THROWS_AS(ops::dropout(x, 1, "a", {layout}), InputError);
}

TEST_CASE("dropout keeps only its mask for backward", "[ops]") {
  auto x = leaf(noise("x", {1, 3, 4})) + 1;
  const auto storage = x.storage().getWeakStorageImpl();
  const auto y = ops::dropout(x, 0.5, "site", {{dist::Mesh(alone()), {.tokens = 3}}, 1, 0});
  x.reset();
  CHECK((y.requires_grad() && storage.expired()));
}

}  // namespace vitpar::test
