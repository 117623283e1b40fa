#include <csignal>
#include <thread>

#include "support/commands.h"
#include "vitpar/checkpoint/checkpoint.h"

namespace vitpar::test {
namespace {

std::string saving_run(const Scratch& scratch) {
  const std::string folder = scratch / "run";
  return concat(
      "pretrain_gpt --mock-data --num-layers 1 --hidden-size 16 --num-attention-heads 2 "
      "--seq-length 8 --lr 1e-2 --lr-decay-style constant --global-batch-size 2 --eval-iters 0 "
      "--device cpu --train-iters 100000000 --save ",
      folder, " --load ", folder, " --metrics-file ", (scratch / "metrics.jsonl").string(), " ");
}

// The number after the last `words` in the output, or 0.
int64_t last_number_after(const std::string& output, const std::string& words) {
  const size_t at = output.rfind(words);
  return at == std::string::npos ? 0
                                 : std::strtoll(output.c_str() + at + words.size(), nullptr, 10);
}

void wait_for_output(const Process& process, const std::string& text) {
  for (int attempt = 0; process.output().find(text) == std::string::npos; ++attempt) {
    INFO(process.errors());
    REQUIRE((attempt < 20'000 && process.errors().empty()));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

std::vector<double> train_losses(const Scratch& scratch) {
  std::vector<double> losses;
  for (const auto& row : read_rows(scratch / "metrics.jsonl")) {
    REQUIRE(row.at("iteration") == losses.size() + 1);
    losses.push_back(row.at("loss"));
  }
  return losses;
}

}  // namespace

// VITPAR_KILLS sets their number for each of the two runs.
TEST_CASE("after a kill at any moment, the run goes on from its last reported checkpoint",
          "[checkpoint][kills]") {
  const char* asked = std::getenv("VITPAR_KILLS");
  const Scratch scratch;
  const std::string flags = GENERATE("--nproc 2 --zero-stage 1",
                                     "--nproc 2 --zero-stage 3 --optimizer muon --num-experts 4 "
                                     "--expert-model-parallel-size 2 --bf16");
  const std::string line = saving_run(scratch) + flags + " --save-interval 1 --keep-last 1";
  const Random random(9, "kills");
  int64_t reported = 0;
  for (int kill_number = 0; kill_number < (asked != nullptr ? std::stoi(asked) : 10);
       ++kill_number) {
    CAPTURE(kill_number);
    Process launcher(command_line("TMPDIR=" + scratch.path().string() + " " + line));
    wait_for_output(launcher, kill_number == 0 ? "saved " : "after iteration ");
    CHECK(last_number_after(launcher.output(), "after iteration ") >= reported);
    auto victims = children_of(launcher.id());
    victims.push_back(launcher.id());
    std::this_thread::sleep_for(std::chrono::microseconds(random.bits(kill_number, 0) % 150'000));
    kill(victims[random.bits(kill_number, 1) % victims.size()], SIGKILL);
    CHECK(launcher.wait() != 0);
    REQUIRE(std::ranges::all_of(victims, ends_soon));
    reported = std::max(reported, last_number_after(launcher.output(),
                                                    "saved " + (scratch / "run/iter_").string()));
    const checkpoint::Checkpoint latest(scratch / "run");
    CHECK(latest.info().iteration >= reported);
    CHECK_NOTHROW(latest.verify());
  }
  const auto length =
      concat(" --train-iters ", checkpoint::Checkpoint(scratch / "run").info().iteration + 2);
  output_of(line + length);
  const Scratch unbroken;
  output_of(saving_run(unbroken) + flags + length);
  CHECK(train_losses(scratch) == train_losses(unbroken));
  CHECK(std::ranges::distance(std::filesystem::directory_iterator(scratch / "run")) <= 4);
}

TEST_CASE("a signal to one rank or a limit stops all at one step, saved", "[checkpoint]") {
  const Scratch scratch;
  const std::string line = saving_run(scratch) + "--nproc 2 --log-interval 1 ";
  const auto check_saved = [&](const std::string& output) {
    const int64_t iteration = last_number_after(output, "stopped after iteration ");
    CHECK(checkpoint::Checkpoint(scratch / "run").info().iteration == iteration);
    CHECK(std::ssize(train_losses(scratch)) == iteration);
    CHECK_FALSE(std::filesystem::exists(scratch / "run/finished"));
    return iteration;
  };
  CHECK(check_saved(output_of(line + "--exit-duration-in-mins 1e-6")) == 1);
  CHECK(check_saved(output_of(line + "--exit-interval 4")) == 4);
  int64_t iteration = 0;
  for (const int signal : {SIGTERM, SIGUSR1}) {
    Process launcher(command_line(line));
    wait_for_output(launcher, "lm loss");
    kill(children_of(launcher.id()).at(signal == SIGTERM ? 1 : 0), signal);
    CHECK(launcher.wait() == 0);
    iteration = check_saved(launcher.output());
  }
  const std::string to_the_end = concat(line, "--train-iters ", iteration + 1);
  output_of(to_the_end);
  CHECK(read_file(scratch / "run/finished") == concat(iteration + 1, "\n"));
  CHECK_THAT(output_of(to_the_end), ContainsSubstring("complete already"));
}

TEST_CASE("running out of memory names the settings that need less", "[checkpoint]") {
  const Scratch scratch;
  CHECK_THAT(error_of(saving_run(scratch) +
                          "--global-batch-size 2000000000 --seq-length 100000 --train-iters 1",
                      1),
             ContainsSubstring("out of memory") && ContainsSubstring("--micro-batch-size"));
}

TEST_CASE("a resumed run keeps its recipe, and a branch keeps the first run's metrics",
          "[checkpoint]") {
  const Scratch scratch;
  const std::string at = scratch.path();
  const std::string gpt = concat(
      "pretrain_gpt --num-layers 1 --hidden-size 8 --num-attention-heads 2 --seq-length 4 "
      "--mock-data --lr 0.1",
      " --lr-decay-style constant --global-batch-size 2 --eval-iters 0 --metrics-file ", at,
      "/m.jsonl --train-iters 4");
  output_of(
      concat(gpt, " --hidden-dropout 0 --weight-decay 0.5 --save-interval 2 --save ", at, "/a"));
  const auto first = read_rows(scratch / "m.jsonl");
  const std::string branch = concat(gpt, " --load ", at, "/a/iter_0000002");
  output_of(branch);
  CHECK(read_rows(scratch / "m.1.jsonl") == first);
  CHECK(read_rows(scratch / "m.jsonl").at(3)["loss"] == first[3]["loss"]);
  CHECK_THAT(output_of(branch + " --weight-decay 0"),
             ContainsSubstring("--weight-decay was 0.5 and is now 0"));
  CHECK_THAT(error_of(branch + " --train-iters 1"),
             ContainsSubstring("its checkpoint has 2 already"));
  CHECK_THAT(error_of(concat(gpt, " --dry-run --save ", at, "/a")),
             ContainsSubstring("already holds"));
  CHECK_THAT(error_of(concat(gpt, " --skip-train --load typo --pretrained-checkpoint ", at, "/a")),
             ContainsSubstring("no checkpoint in --load typo"));
  CHECK_THAT(error_of("pretrain_gpt --load typo --save typo"),
             ContainsSubstring("no checkpoint in --load typo"));
  CHECK_THAT(error_of(concat(gpt, " --load new --save new --num-attention-heads 7")),
             !ContainsSubstring("no checkpoint"));
}

TEST_CASE("a run that resumes drops no other run's metrics", "[checkpoint]") {
  const Scratch scratch;
  const std::string at = scratch.path();
  const std::string gpt = concat(
      "pretrain_gpt --num-layers 1 --hidden-size 8 --num-attention-heads 2 --seq-length 4 "
      "--mock-data --lr 0.1 --lr-decay-style constant --global-batch-size 2 --eval-iters 0 "
      "--metrics-file ",
      at, "/m.jsonl");
  const std::string first = concat(gpt, " --train-iters 4 --save ", at, "/a --load ", at, "/a");
  output_of(first + " --exit-interval 2");
  const std::string source = GENERATE("", "/a", "/b");  // afresh, a branch, or a copy of the folder
  const bool branches = !source.empty();
  if (source == "/b") {
    std::filesystem::copy(scratch / "a", scratch / "b", std::filesystem::copy_options::recursive);
  }
  output_of(
      concat(gpt, " --train-iters 6 --save ", at, "/b", branches ? " --load " + at + source : ""));
  const auto second = read_rows(scratch / "m.jsonl");
  REQUIRE(second.size() == 6);

  output_of(first);
  CHECK(read_rows(scratch / (branches ? "m.1.jsonl" : "m.2.jsonl")) == second);
  const auto rows = read_rows(scratch / "m.jsonl");
  REQUIRE(rows.size() == (branches ? 4 : 2));
  CHECK(rows.front()["run"] == rows.back()["run"]);
  CHECK(rows.back()["run"] != second.back()["run"]);
}

TEST_CASE("--keep-last spares the extra saves, and the saved settings outlive pruning",
          "[checkpoint]") {
  const Scratch scratch;
  const std::string line = saving_run(scratch) + "--keep-last 1 --exit-interval 2";
  output_of(line + " --tokenizer-type Byte --extra-save-iters 1");
  output_of(line);
  std::string names;
  for (const auto& path : checkpoint::list_checkpoints(scratch / "run")) {
    names += path.filename().string() + " ";
  }
  CHECK(names == "iter_0000001 iter_0000004 ");
  CHECK_THAT(output_of("pretrain_gpt --config " + (scratch / "run/settings.yaml").string()),
             ContainsSubstring("iter_0000006"));
}

}  // namespace vitpar::test
