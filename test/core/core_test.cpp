#include <cmath>
#include <vector>

#include "support/check.h"
#include "vitpar/core/random.h"
#include "vitpar/core/span.h"

namespace vitpar::test {

TEST_CASE("Philox gives the known answers of its authors", "[core]") {
  CHECK(Philox::generate({0, 0, 0, 0}, {0, 0}) ==
        Philox::Block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(Philox::generate({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
                         {0xa4093822, 0x299f31d0}) ==
        Philox::Block{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("each part of a draw's identity changes it", "[core]") {
  const uint64_t far = uint64_t{1} << 40;
  const uint64_t draw = Random(1, "ab").bits(2, 3);
  CHECK(draw == Random(1, "ab").bits(2, 3));
  for (const uint64_t other :
       {Random(2, "ab").bits(2, 3), Random(1 + far, "ab").bits(2, 3), Random(1, "ba").bits(2, 3),
        Random(1, "ab").bits(3, 2), Random(1, "ab").bits(2 + far, 3),
        Random(1, "ab").bits(2, 3 + far)}) {
    CHECK(other != draw);
  }
}

TEST_CASE("normal draws have the moments of a normal, and any slice can be made alone", "[core]") {
  const Random random(7, "normal");
  const int64_t count = 200'000;
  const auto all = at::empty({count});
  random.normal(0, 0, count, 2, all.data_ptr<float>());
  CHECK_THAT(all.mean().item<double>(), WithinAbs(0, 0.02));
  CHECK_THAT(all.std().item<double>(), WithinAbs(2, 0.02));
  CHECK_THAT((all / 2).pow(4).mean().item<double>(), WithinAbs(3, 0.1));
  CHECK_THAT((all.slice(0, 1) * all.slice(0, 0, -1)).mean().item<double>(), WithinAbs(0, 0.04));
  for (int64_t first = 0; first < 9; ++first) {
    const auto slice = at::empty({11});
    random.normal(0, first, 11, 2, slice.data_ptr<float>());
    CHECK(at::equal(slice, all.narrow(0, first, 11)));
  }
}

TEST_CASE("a split covers its whole in order, with sizes that differ by one at most", "[core]") {
  for (int64_t total = 0; total < 40; ++total) {
    for (int64_t parts = 1; parts < 10; ++parts) {
      int64_t next = 0;
      for (int64_t index = 0; index < parts; ++index) {
        const Span part = split(total, parts, index);
        REQUIRE(part.begin == next);
        REQUIRE((part.size() == total / parts || part.size() == total / parts + 1));
        next = part.end;
      }
      REQUIRE(next == total);
    }
  }
  CHECK(intersect({2, 7}, {5, 9}) == Span{5, 7});
  CHECK(intersect({2, 4}, {6, 9}) == Span{6, 6});
}

}  // namespace vitpar::test
