#include <set>

#include "layouts/planned_run.h"
#include "support/models.h"
#include "support/promise.h"

namespace vitpar::test {
namespace {

std::string saving_in(const Scratch& scratch) {
  return concat(" --save ", scratch.path().string(), " --load ", scratch.path().string(), " ");
}

std::vector<double> losses_under(const std::string& line) {
  Process job(command_line(line + " --metrics-file metrics.jsonl"));
  CAPTURE(line);
  return losses_of(job);
}

// Returns the command with 1.5 GB of memory.
std::vector<std::string> limited(const std::string& line) {
  std::vector<std::string> command{"prlimit", "--data=1500000000"};
  std::ranges::copy(command_line(line), std::back_inserter(command));
  return command;
}

}  // namespace

TEST_CASE("a run that chooses anew on 4, 3 and 2 ranks equals one rank in fp64", "[layouts]") {
  const auto [index, more] =
      GENERATE(table<size_t, std::string>({{0, ""},
                                           {1, "--hardware a100"},
                                           {2, "--hardware h100 --ranks-per-node 1"},
                                           {3, "--hardware h200 --zero-stage 3"},
                                           {4, "--hardware h100 --micro-batch-size 1"}}));
  const Scratch scratch;
  const std::string chooses = "--auto-layout " + more + saving_in(scratch);
  check_promise(
      kModels[index].program, kModels[index].flags + " --num-layers 4", "--fp64",
      {{4, chooses + "--exit-interval 2"}, {3, chooses + "--exit-interval 4"}, {2, chooses}}, 6);
}

TEST_CASE("a task of one's own chooses anew, and keeps the batch that it began with", "[layouts]") {
  const std::string task =
      concat("../examples/", GENERATE("own_task", "two_towers"), " --fp64 --train-iters 6 ");
  const std::vector<double> expected = losses_under(task);
  const Scratch scratch;
  std::vector<double> losses;
  for (const char* job : {"--nproc 4 --exit-interval 2", "--nproc 2 --exit-interval 4", ""}) {
    std::ranges::copy(losses_under(concat(task, "--auto-layout", saving_in(scratch), job)),
                      std::back_inserter(losses));
  }
  REQUIRE(losses.size() == 6);
  for (size_t step = 0; step < losses.size(); ++step) {
    CHECK_THAT(losses[step], WithinRel(expected.at(step), 1e-10));
  }
}

TEST_CASE("--auto-layout runs the layout that a search puts first, within its memory",
          "[layouts]") {
  const std::string model =
      "pretrain_gpt --mock-data --num-layers 4 --hidden-size 256 --num-attention-heads 4 "
      "--seq-length 64 --vocab-size 512 --global-batch-size 16 --lr 1e-4 --train-iters 1 "
      "--device cpu --hardware a100 --nproc 2 --device-memory-gib ";
  std::set<std::string> chosen;
  for (const char* gibibytes : {"8", "0.05"}) {
    const std::string first =
        line_after(output_of(concat(model, gibibytes, " --search-layouts")), " 1. ");
    CHECK(line_after(output_of(concat(model, gibibytes, " --auto-layout")),
                     "--auto-layout chose ") == first);
    chosen.insert(first);
  }
  CHECK(chosen.size() == 2);
  CHECK_THAT(error_of(model + "0.01 --auto-layout"), ContainsSubstring("such ranks are needed"));
}

TEST_CASE("the measurement of the machine takes none of a limited process's memory", "[layouts]") {
  const auto memory_in = [](const std::string& more) {
    Process job(
        limited("pretrain_gpt --preset opt-1.3b --mock-data --device cpu --threads 1 "
                "--auto-layout " +
                more));
    CHECK(job.wait() == 2);
    return std::stod(line_after(job.errors(), "of each rank's "));
  };
  CHECK_THAT(memory_in(""), WithinRel(memory_in("--hardware a100"), 0.02));
}

TEST_CASE("running out of memory names a layout that then runs", "[layouts]") {
  if (!device().is_cpu()) {
    SKIP("a GPU's memory has no such limit");
  }
  // A microbatch of 64 holds 3 GiB of logits alone.
  const auto command = [](const std::string& layout) {
    return limited(
        "pretrain_gpt --mock-data --num-layers 1 --hidden-size 8 --seq-length 256 "
        "--num-attention-heads 1 --vocab-size 50000 --global-batch-size 64 --lr 1e-4 "
        "--train-iters 1 --eval-iters 0 --device cpu --threads 1 " +
        layout);
  };
  Process large(command("--micro-batch-size 64"));
  CHECK(large.wait() == 1);
  const std::string advice = line_after(large.errors(), "the nearest layout that fits needs about");
  const std::string flags = advice.substr(advice.find("--"));
  CHECK(words(flags).size() == 2);
  Process smaller(command(flags));
  const int status = smaller.wait();
  CAPTURE(flags, smaller.errors());
  CHECK(status == 0);
}

}  // namespace vitpar::test
