#include <csignal>
#include <thread>

#include "data/image_files.h"
#include "support/commands.h"
#include "vitpar/checkpoint/checkpoint.h"

namespace vitpar::test {
namespace {

enum class Phase : uint8_t { step, evaluation, save, start_up };

// A small ViT's run on image files, in jobs that can be held at any phase.
class HeldRun {
 public:
  explicit HeldRun(int ranks) : ranks_(ranks) { write_images(); }

  // A damaged image keeps its size. An evaluation has three stretches even on three ranks, since a
  // rank that is not held may be through the first when a signal comes.
  void write_images(bool damaged = false) const {
    for (int i = 0; i < 66; ++i) {
      const auto pixels =
          noise(concat("image ", i), {4, 4, 1}).cpu().mul(40).add(128).clamp(0, 255);
      const std::string bytes = data::checks::png_bytes(pixels.to(at::kByte));
      scratch_.write(
          concat(i < 12 ? "data/train/" : "data/valid/", i % 2 == 0 ? "a/" : "b/", i, ".png"),
          damaged ? bytes.substr(0, 40) + std::string(bytes.size() - 40, 'x') : bytes);
    }
  }

  std::string line(const std::string& folder = "run") const {
    const std::string at = scratch_ / folder;
    return concat(
        "pretrain_vit --num-layers 1 --hidden-size 8 --num-attention-heads 2 --patch-dim 2 --lr "
        "1e-2 "
        "--hidden-dropout 0.1 --global-batch-size 3 --micro-batch-size 1 --train-iters 110 "
        "--eval-iters -1 --log-interval 1 --num-workers 0 --device cpu --threads 1 --kernels fused "
        "--zero-stage 1 --nproc ",
        ranks_, " --data-path ", (scratch_ / "data").string(), " --save ", at, " --load ", at,
        " --metrics-file ", at, ".jsonl ");
  }

  // Returns once rank 0 is held in the phase. A job writes its settings just before it trains.
  Process& start(Phase phase, const std::string& flags = "", const std::string& wrapper = "") {
    const std::map<Phase, std::string> paths{
        {Phase::step, "settings.yaml.,/train/,/train/,/train/,/train/"},
        {Phase::evaluation, "settings.yaml.,/valid/"},
        {Phase::save, "settings.yaml.,.safetensors."},
        {Phase::start_up, "run/.lock"}};
    job_.reset();
    gate_.emplace();
    auto command =
        command_line(concat(line(), "--eval-interval ", phase == Phase::evaluation ? 1 : 1000,
                            phase == Phase::save ? " --save-interval 1 " : " ", flags));
    const auto library =
        std::filesystem::path(VITPAR_WRONG_KERNEL_LIBRARY).replace_filename("libvitpar_gate.so");
    const auto before =
        words(concat("LD_PRELOAD=", library.string(), " VITPAR_GATE=", gate_->path().string(),
                     " VITPAR_GATE_PATHS=", paths.at(phase), " ", wrapper));
    command.insert(command.begin(), before.begin(), before.end());
    job_.emplace(command);
    while (!exists(*gate_ / "reached")) {
      if (has_ended()) {
        FAIL("the job ended before the gate: " << job_->errors());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return *job_;
  }

  bool has_ended() const {
    return words(read_file(concat("/proc/", job_->id(), "/stat"))).at(2) == "Z";
  }
  void mark_gate(const std::string& name) const { gate_->write(name, ""); }

  // As a terminal does.
  void signal_all(int number) const {
    const auto ranks = children_of(job_->id());
    kill(job_->id(), number);
    for (const pid_t rank : ranks) {
      kill(rank, number);
    }
  }
  void signal_last_rank(int number) const {
    kill(ranks_ == 1 ? job_->id() : children_of(job_->id()).back(), number);
  }

  std::vector<double> losses(const std::string& split, const std::string& folder = "run") const {
    std::vector<double> found;
    for (const auto& row : read_rows(scratch_ / (folder + ".jsonl"))) {
      if (row.at("split") == split) {
        found.push_back(row.at("loss"));
      }
    }
    return found;
  }

  int64_t saved_iteration() const {
    const auto latest = checkpoint::find_checkpoint(scratch_ / "run");
    return latest ? checkpoint::Checkpoint(*latest).info().iteration : 0;
  }
  std::filesystem::path operator/(const std::string& name) const { return scratch_ / name; }

 private:
  int ranks_;
  Scratch scratch_;
  std::optional<Process> job_;
  std::optional<Scratch> gate_;  // a held job goes on when this is removed, and so can end
};

struct WayToEnd {
  std::string name;
  int signal = 0;
  int status = 0;
  std::string cause;
};

std::string checkpoints_in(const std::filesystem::path& folder) {
  std::string iterations;
  for (const auto& path : checkpoint::list_checkpoints(folder)) {
    iterations += concat(std::stoi(path.filename().string().substr(5)), " ");
  }
  return iterations;
}

// Flags for a ViT on arrays, whose image 5 overflows if it is `poisoned`.
std::string vit_on_arrays(const Scratch& scratch, bool poisoned) {
  const auto images = noise("images", {24, 4, 4}, at::kFloat).cpu();
  if (poisoned) {
    images[5].fill_(3e38);
  }
  scratch.write("data/train_images.npy", data::checks::npy_bytes(images, "<f4"));
  scratch.write("data/train_labels.npy",
                data::checks::npy_bytes(at::arange(24).remainder(2), "<i8"));
  const std::string at = scratch.path();
  return concat(
      "pretrain_vit --num-layers 1 --hidden-size 8 --num-attention-heads 2 --patch-dim 2 --lr 1e-2 "
      "--global-batch-size 3 --train-iters 8 --device cpu --threads 1 --kernels fused --data-mean "
      "0 "
      "--data-std 1 --init-method-std 1 --data-path ",
      at, "/data --save ", at, "/run --load ", at, "/run --metrics-file ", at, "/m.jsonl ");
}

}  // namespace

TEST_CASE("each ending at each phase keeps the last good update", "[train][endings]") {
  const int ranks = GENERATE(1, 3);
  const std::vector<WayToEnd> ways{{"interrupt", SIGINT, 128 + SIGINT, "by Ctrl-C"},
                                   {"hang-up", SIGHUP, 128 + SIGHUP, "by SIGHUP"},
                                   {"termination", SIGTERM, 0, "by SIGTERM"},
                                   {"warning", SIGUSR1, 0, "by SIGUSR1"},
                                   {"pipe", 0, 128 + SIGPIPE, "by a closed pipe"},
                                   {"full", 0, 1, "to standard output"},
                                   {"damage", 0, 2, ".png"}};
  HeldRun run(ranks);
  for (const Phase phase : {Phase::step, Phase::evaluation, Phase::save, Phase::start_up}) {
    for (const WayToEnd& way : ways) {
      CAPTURE(ranks, static_cast<int>(phase), way.name);
      const int64_t before = run.saved_iteration();
      const size_t evaluations = run.losses("valid").size();
      Process& job = run.start(phase);
      // With nothing to save yet, these end the job on the spot.
      const bool dies = phase == Phase::start_up && way.signal != 0 && way.signal != SIGUSR1;
      if (way.signal == SIGINT) {
        run.signal_all(SIGINT);
      } else if (dies) {
        kill(job.id(), way.signal);
      } else if (way.signal != 0) {
        run.signal_last_rank(way.signal);
      } else if (way.name == "damage") {
        run.write_images(/*damaged=*/true);
      } else {
        run.mark_gate(way.name);
      }
      if (!dies) {
        run.mark_gate("open");
      }
      const int status = job.wait();
      const std::string said = job.output() + job.errors();
      CAPTURE(said);
      CHECK(status == (dies ? 128 + way.signal : way.status));
      const int64_t saved = run.saved_iteration();
      REQUIRE(saved == std::ssize(run.losses("train")));
      if (dies || (phase == Phase::start_up && way.name == "damage")) {
        CHECK(saved == before);
      } else {
        CHECK(saved > before);
        CHECK_THAT(said, ContainsSubstring(way.cause) &&
                             ContainsSubstring(concat("saved after iteration ", saved, ",")));
      }
      if (way.signal != 0) {
        CHECK(run.losses("valid").size() == evaluations);  // none has run to its end
      }
      CHECK_FALSE(exists(run / "run/finished"));
      if (way.name == "damage") {
        run.write_images();
      }
    }
  }
  output_of(run.line() + "--eval-interval 1000");
  output_of(run.line("unbroken"));
  CHECK(run.losses("train") == run.losses("train", "unbroken"));
  CHECK(run.losses("valid").back() == run.losses("valid", "unbroken").back());
  CHECK(exists(run / "run/finished"));
}

TEST_CASE("a run whose last score is not finite has not finished", "[train][endings]") {
  const Scratch scratch;
  const std::string line = vit_on_arrays(scratch, /*poisoned=*/false);
  scratch.write("data/valid_images.npy",
                data::checks::npy_bytes(at::full({2, 4, 4}, 3e38F), "<f4"));
  scratch.write("data/valid_labels.npy", data::checks::npy_bytes(at::arange(2), "<i8"));
  CHECK_THAT(error_of(line, 1), ContainsSubstring("the valid loss is not finite") &&
                                    ContainsSubstring("saved after iteration 8"));
  CHECK_FALSE(exists(scratch / "run/finished"));
}

TEST_CASE("a second Ctrl-C kills, and nohup is respected", "[train][endings]") {
  HeldRun run(GENERATE(1, 3));
  Process& stuck = run.start(Phase::step);
  for (int attempt = 0; attempt < 1000 && !run.has_ended(); ++attempt) {
    kill(stuck.id(), SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  CHECK(stuck.wait() == 128 + SIGINT);
  CHECK(run.saved_iteration() == 0);

  Process& detached = run.start(Phase::step, "--exit-interval 9", "nohup");
  run.signal_all(SIGHUP);
  run.mark_gate("open");
  CHECK(detached.wait() == 0);
  CHECK(run.saved_iteration() == 9);
}

TEST_CASE("a job that is suspended for longer than its timeout goes on", "[train][endings]") {
  HeldRun run(3);
  Process& job = run.start(Phase::step, "--exit-interval 9 --distributed-timeout-minutes 0.1");
  run.signal_all(SIGSTOP);
  std::this_thread::sleep_for(std::chrono::seconds(7));
  run.signal_all(SIGCONT);
  run.mark_gate("open");
  CHECK(job.wait() == 0);
  CHECK_THAT(job.errors(), Catch::Matchers::Equals(""));
  CHECK(run.saved_iteration() == 9);
}

TEST_CASE("a step that is not finite is saved up to, and can be skipped", "[train][endings]") {
  const Scratch scratch;
  const std::string line =
      vit_on_arrays(scratch, /*poisoned=*/true) +
      GENERATE("--nproc 3 --zero-stage 3 ", "--fp16 --initial-loss-scale 1 --hysteresis 1 ");
  const std::string error = error_of(line + "--save-interval 1 --extra-save-iters 0", 1);
  const int64_t good = std::ssize(read_rows(scratch / "m.jsonl"));
  REQUIRE(good > 0);
  CHECK(checkpoint::Checkpoint(scratch / "run").info().iteration == good);
  const std::string flag = concat("--iterations-to-skip ", good + 1);
  CHECK_THAT(error, ContainsSubstring(flag + ".") &&
                        ContainsSubstring(concat("samples ", 3 * good, " to ", 3 * good + 2)));
  output_of(line + flag);
  const auto rows = read_rows(scratch / "m.jsonl");
  REQUIRE(rows.size() == 8);
  CHECK((rows[good]["skipped"] == true && rows[good]["loss"].is_null()));
  const auto info = checkpoint::Checkpoint(scratch / "run").info();
  CHECK((info.consumed_samples == 24 && info.updated_samples == 21 && info.optimizer->steps == 7));
}

TEST_CASE("the clock's save replaces only the clock's, across jobs", "[train][endings]") {
  const Scratch scratch;
  const std::string line = vit_on_arrays(scratch, false) + "--save-interval-mins 1e-12 ";
  output_of(line + "--extra-save-iters 2 --exit-interval 5 --nproc 3");
  CHECK(checkpoints_in(scratch / "run") == "2 4 5 ");
  output_of(line);
  CHECK(checkpoints_in(scratch / "run") == "2 5 7 8 ");
}

TEST_CASE("a run that fails is saved, and is not finished", "[train][endings]") {
  const auto [flags, cause, kept] = GENERATE(table<std::string, std::string, std::string>({
      {"--metrics-file /dev/full", "cannot write --metrics-file /dev/full", "2 "},
      {"--fp16 --loss-scale 1e12", "all 8 iterations were skipped", "8 "},
  }));
  const Scratch scratch;
  CHECK_THAT(error_of(vit_on_arrays(scratch, false) + flags, 1), ContainsSubstring(cause));
  CHECK(checkpoints_in(scratch / "run") == kept);
  CHECK_FALSE(exists(scratch / "run/finished"));
}

TEST_CASE("a user's own files in --save stay as they are", "[train][endings]") {
  const Scratch scratch;
  const std::string line = vit_on_arrays(scratch, false);
  scratch.write("run/settings.yaml", "mine");
  scratch.write("run/.saving-notes/a", "mine");
  scratch.write("run/finished", "12\n");
  CHECK_THAT(error_of(line), ContainsSubstring("finished was not written by vitpar"));
  CHECK(read_file(scratch / "run/finished") == "12\n");
  remove(scratch / "run/finished");
  CHECK_THAT(output_of(line + "--exit-interval 3"), ContainsSubstring("settings.1.yaml"));
  const std::string edited = read_file(scratch / "run/settings.1.yaml") + "# edited\n";
  scratch.write("run/settings.1.yaml", edited);
  output_of(line);
  CHECK(read_file(scratch / "run/settings.1.yaml") == edited);
  CHECK_THAT(read_file(scratch / "run/settings.2.yaml"), ContainsSubstring("train-iters: 8"));
  CHECK(read_file(scratch / "run/settings.yaml") + read_file(scratch / "run/.saving-notes/a") ==
        "minemine");
  CHECK(read_file(scratch / "run/finished") == "8\n");
}

}  // namespace vitpar::test
