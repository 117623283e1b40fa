#include <cstdlib>

#include "support/check.h"
#include "support/layouts.h"
#include "support/promise.h"

namespace vitpar::test {
namespace {

int number_from(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}

}  // namespace

TEST_CASE("layouts and models drawn at random give one rank's run", "[zero][sweep]") {
  const int first = number_from("VITPAR_SWEEP_FIRST", 0);
  const int seed = GENERATE_COPY(range(first, first + number_from("VITPAR_SWEEP_COUNT", 40)));
  const Drawn drawn = draw_case(seed);
  CAPTURE(seed);
  check_promise(drawn.program, drawn.model, "--fp64", drawn.ranks, drawn.layout, 4);
}

}  // namespace vitpar::test
