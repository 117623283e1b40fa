#include "layouts/planned_run.h"
#include "support/layouts.h"

namespace vitpar::test {
namespace {

const std::string kMidGpt =
    "--num-layers 8 --hidden-size 2048 --num-attention-heads 16 --seq-length 2048 "
    "--vocab-size 64000 --attention-dropout 0 --bf16 --global-batch-size 16 ";

train::Hardware small_nodes(double gibibytes) {
  train::Hardware hardware = train::find_hardware("a100").with_ranks_per_node(2);
  hardware.device_bytes = gibibytes * 0x1p30;
  return hardware;
}

// Returns a layout's flags, which need not be valid.
std::string draw_flags(Dice& dice) {
  std::string flags;
  for (const char* degree :
       {"tensor-model-parallel", "pipeline-model-parallel", "ulysses", "ring", "micro-batch"}) {
    flags += concat(" --", degree, "-size ", dice.one_of<int>({1, 1, 1, 2, 2, 4}));
  }
  flags += concat(" --zero-stage ", dice.between(0, 3));
  flags += dice.maybe("--sequence-parallel");
  flags += dice.word({"", "--recompute-granularity full", "--recompute-granularity selective"});
  flags += " --pipeline-schedule" + dice.word({"1f1b", "interleaved", "zb-h1", "zb-v", "v-half"});
  return flags + dice.word({"", "--enable-layer-redistribution", "--enable-vocab-parallel"});
}

}  // namespace

TEST_CASE("no layout that fits beats the search's first", "[layouts]") {
  struct Tried {
    std::string flags;
    double seconds, bytes;
  };
  std::vector<Tried> tried;
  Dice dice(21);
  while (tried.size() < 300) {
    const std::string flags = draw_flags(dice);
    try {
      const PlannedRun run(kMidGpt + flags, 8);
      tried.push_back({flags, run.time(small_nodes(80)).total(), run.bytes()});
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the draw is not a layout
    }
  }
  const PlannedRun open(kMidGpt + "--auto-layout", 8);
  double before = 0;
  for (const double gibibytes : {80.0, 3.5, 2.5}) {
    const double usable = train::kUsableMemoryShare * gibibytes * 0x1p30;
    const train::Candidate first = open.search(small_nodes(gibibytes)).best(8, 1).at(0);
    CAPTURE(gibibytes, train::command_line(first.flags));
    CHECK(first.memory.total() <= usable);
    CHECK(first.time.total() > before);
    before = first.time.total();
    int rivals = 0;
    for (const Tried& other : tried) {
      CAPTURE(other.flags);
      rivals += other.bytes <= usable ? 1 : 0;
      CHECK((other.bytes > usable || first.time.total() <= 1.005 * other.seconds));
    }
    CHECK(rivals > 5);
  }
}

TEST_CASE("the flags of each result give its layout, its time and its memory", "[layouts]") {
  const int seed = GENERATE(range(0, 24));
  const Drawn drawn = draw_case(seed);
  const std::string model = drawn.model + (seed % 3 == 0 ? " --optimizer muon " : " ");
  CAPTURE(model, drawn.ranks);
  const train::Hardware hardware = train::typical_hardware(true).with_ranks_per_node(4);
  const PlannedRun open(model + "--auto-layout", drawn.ranks, drawn.program);
  double before = 0;
  for (const train::Candidate& found : open.search(hardware).best(drawn.ranks, 6)) {
    CAPTURE(train::command_line(found.flags));
    const PlannedRun run(model + train::command_line(found.flags), drawn.ranks, drawn.program);
    CHECK(run.setup.start.resolved.global_batch_size ==
          open.setup.start.resolved.global_batch_size);
    CHECK_THAT(run.time(hardware).total(), WithinRel(found.time.total(), 1e-9));
    CHECK(run.bytes() <= found.memory.total() * 1.01);
    CHECK(std::exchange(before, found.time.total()) <= found.time.total());
  }
  CHECK(before > 0);
}

TEST_CASE("the search keeps the flags that the user gave, also at their defaults", "[layouts]") {
  const auto layouts = [](const std::string& flags) {
    const auto found =
        PlannedRun(kMidGpt + "--auto-layout " + flags, 8).search(small_nodes(80)).best(8, 50);
    REQUIRE(found.size() > 1);
    return found;
  };
  for (const auto& found : layouts("--tensor-model-parallel-size 1 --zero-stage 3")) {
    CHECK(found.layout.mesh.tensor == 1);
    CHECK(found.layout.mesh.zero_stage == 3);
  }
  for (const auto& found :
       layouts("--pipeline-model-parallel-size 2 --pipeline-schedule gpipe --micro-batch-size 2 "
               "--recompute-granularity full")) {
    CHECK(found.layout.mesh.pipeline == 2);
    CHECK(found.layout.schedule == schedule::Kind::gpipe);
    CHECK(found.layout.micro_batch_size == 2);
    CHECK(found.layout.recompute == nn::Recompute::full);
  }
}

TEST_CASE("on a GPU, the search takes no ring that would change dropout's masks", "[layouts]") {
  const auto has_ring = [](const std::string& flags) {
    return std::ranges::any_of(
        PlannedRun(kMidGpt + "--auto-layout " + flags, 8).search(small_nodes(80)).best(8, 50),
        [](const train::Candidate& found) { return found.layout.mesh.ring > 1; });
  };
  CHECK(has_ring(""));
  CHECK(!has_ring("--attention-dropout 0.1"));
}

TEST_CASE("if nothing fits, the error names the fewest ranks that would do", "[layouts]") {
  const std::string search =
      "pretrain_gpt --preset opt-30b --search-layouts --hardware a100-40gb --world-size ";
  const int fewest = std::stoi(line_after(error_of(search + "2"), "; at least "));
  // Weights, gradients and AdamW take 18 bytes for each parameter.
  CHECK(fewest * 39.4 * 0x1p30 > 18 * 30e9);
  CHECK_THAT(output_of(concat(search, fewest)), ContainsSubstring(" 1. --"));
  CHECK_THAT(error_of(concat(search, fewest - 8)), ContainsSubstring("no layout of"));
  CHECK_THAT(error_of(search + "8 --tensor-model-parallel-size 3"), ContainsSubstring("no layout"));
}

TEST_CASE("a search needs no recipe, and advises on what no layout can mend", "[layouts]") {
  const std::string search =
      "pretrain_gpt --preset llama3-8b --global-batch-size 512 --search-layouts --world-size ";
  CHECK_THAT(output_of(search + "64"), ContainsSubstring("advice: fp32") &&
                                           !ContainsSubstring("to finish") &&
                                           !ContainsSubstring("would be faster"));
  CHECK_THAT(output_of(search + "66 --bf16"),
             ContainsSubstring("64 ranks would be faster than 66") && !ContainsSubstring("idles"));
  CHECK_THAT(error_of(search + "67 --bf16 --ring-size 1"), ContainsSubstring("but one of 64 does"));
}

TEST_CASE("the nearest layout may have another schedule than the given one", "[layouts]") {
  const std::string piped = kMidGpt + "--pipeline-model-parallel-size 4 --micro-batch-size 1 ";
  const PlannedRun full(piped + "--pipeline-schedule gpipe", 4);
  const double bytes = 1.05 * PlannedRun(piped, 4).bytes();
  REQUIRE(bytes < full.bytes());
  const auto nearest =
      full.search(small_nodes(bytes / train::kUsableMemoryShare / 0x1p30)).nearest(4);
  REQUIRE(nearest);
  CHECK(nearest->layout.mesh.pipeline == 4);
  CHECK(nearest->layout.schedule != schedule::Kind::gpipe);
}

TEST_CASE("a search prints, stores and draws the same layouts, and names stay text", "[layouts]") {
  const Scratch scratch;
  const std::string rows = scratch / "rows.jsonl", picture = scratch / "layouts.svg";
  const std::string hardware = scratch / "<b>&.yaml";
  std::filesystem::copy(VITPAR_SOURCE_DIR "/test/layouts/two_nodes.yaml", hardware);
  const std::string printed = output_of(concat(
      "pretrain_vit --preset vit-tiny --mock-data --search-layouts --world-size 8 --best-layouts 3 "
      "--hardware ",
      hardware, " --results-file ", rows, " --layouts-svg ", picture));
  const std::string drawing = read_file(picture);
  CHECK_THAT(drawing, ContainsSubstring("&#60;b&#62;&#38;.yaml") && !ContainsSubstring("<b>"));
  REQUIRE(read_rows(rows).size() == 3);
  for (int place = 0; const auto& row : read_rows(rows)) {
    const std::string line = concat(++place, ". ", row["flags"].get<std::string>());
    CHECK_THAT(printed, ContainsSubstring(line + "\n") && ContainsSubstring("limited by"));
    CHECK_THAT(drawing, ContainsSubstring(line + "<"));
  }
}

}  // namespace vitpar::test
