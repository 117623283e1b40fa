#include "vitpar/schedule/draw.h"

#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "cases.h"

namespace vitpar::schedule {

TEST_CASE("the CSV uses PyTorch's letters", "[schedule]") {
  CHECK(to_csv(generate(Kind::one_f_one_b, {.ranks = 2, .microbatches = 2})) ==
        "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
  CHECK(to_csv(generate(Kind::zb_h1, {.ranks = 2, .microbatches = 2})) ==
        "0F0,0F1,0I0,0W0,0I1,0W1\n1F0,1I0,1F1,1I1,1W0,1W1\n");
}

TEST_CASE("the text picture numbers the passes when it has room", "[schedule]") {
  CHECK(to_text(generate(Kind::one_f_one_b, {.ranks = 2, .microbatches = 2})) ==
        "rank 0 F0-F1-......B0----...B1----\n"
        "rank 1 ...F0-B0----F1-B1----......\n"
        "F forward   B backward   . idle\n");
}

TEST_CASE("the text picture fits its width", "[schedule]") {
  const int width = GENERATE(40, 61, 100);
  for (const Kind kind : {Kind::gpipe, Kind::interleaved, Kind::v_half}) {
    for (const StageCosts& costs : {StageCosts{}, StageCosts{1e-9, 5, 0}, StageCosts{0, 0, 0}}) {
      const Request request = even_request(kind, 11, 30, costs);
      std::istringstream lines(to_text(generate(kind, request), request.costs, width));
      int count = 0;
      for (std::string line; std::getline(lines, line); ++count) {
        CHECK(std::ssize(line) <= width);
      }
      CHECK(count > 11);
    }
  }
}

TEST_CASE("the SVG has a box for each pass, a legend and an escaped title", "[schedule]") {
  const Schedule schedule = generate(Kind::zb_h1, {.ranks = 2, .microbatches = 3});
  const std::string svg = to_svg(schedule, {}, "a<b");
  CHECK_THAT(svg, ContainsSubstring("a&#60;b") && ContainsSubstring("W: weight gradient"));
  int boxes = 0;
  for (size_t at = svg.find("<g "); (at = svg.find("<rect", at + 1)) != std::string::npos;) {
    ++boxes;
  }
  CHECK(boxes == 2 * 3 * 3);
  CHECK_THAT(to_svg(schedule, {{{0, 0, 0}, {0, 0, 0}}}), !ContainsSubstring("nan"));
}

TEST_CASE("the pictures of the manual are current", "[schedule]") {
  std::map<std::string, std::pair<Kind, Request>> pictures;
  for (const Kind kind : all_kinds) {
    pictures[std::string(name_of(kind))] = {kind, even_request(kind, 4, 8)};
  }
  for (const auto& [name, variant] : {std::pair{"vocabulary-1", Vocabulary::two_barriers},
                                      {"vocabulary-2", Vocabulary::one_barrier},
                                      {"vocabulary-interlaced", Vocabulary::interlaced}}) {
    Request request = even_request(Kind::one_f_one_b, 4, 8);
    request.vocabulary = variant;
    const bool early = variant == Vocabulary::one_barrier;
    request.costs.vocabulary = {0.2, early ? 1 : 0.5, 0.2, early ? 0.5 : 1, 0.2};
    pictures[name] = {Kind::one_f_one_b, request};
  }
  for (const auto& [name, picture] : pictures) {
    const auto& [kind, request] = picture;
    const std::string current = to_svg(generate(kind, request), request.costs, name);
    const std::string path = concat(VITPAR_SOURCE_DIR "/docs/images/", name, ".svg");
    std::ifstream file(path);
    const std::string stored(std::istreambuf_iterator<char>(file), {});
    if (stored != current && std::getenv("VITPAR_UPDATE_DOCS") != nullptr) {
      REQUIRE((std::ofstream(path) << current << std::flush).good());
    } else if (stored != current) {
      FAIL(path << " is stale; run this test with VITPAR_UPDATE_DOCS=1 to rewrite it");
    }
  }
}

}  // namespace vitpar::schedule
