#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "support/commands.h"

namespace vitpar::test {
namespace {

// `variables`, the program, then a tiny model with dropout and `flags`.
std::vector<std::string> gpt_command(const std::string& flags, const std::string& variables = "") {
  auto command = words(variables);
  command.push_back(program("pretrain_gpt"));
  for (auto& word : words(concat(
           "--num-layers 1 --hidden-size 16 --num-attention-heads 2 --seq-length 8 --lr 1e-2 --fp64"
           " --global-batch-size 6 --train-iters 5 --eval-iters 2 --metrics-file metrics.jsonl"
           " --deterministic-mode --device ",
           c10::DeviceTypeName(device().type(), true), " ", flags))) {
    command.push_back(std::move(word));
  }
  return command;
}

const std::string kEndless = "--mock-data --train-iters 100000000 ";

// Those of the evaluations too.
at::Tensor all_losses_of(Process& process) {
  const int status = process.wait();
  INFO(process.errors());
  REQUIRE(status == 0);
  std::vector<double> losses;
  for (const auto& row : process.metrics()) {
    losses.push_back(row.at("loss"));
  }
  return at::tensor(losses);
}

void check_one_error(Process& process, int status, const std::string& cause) {
  CHECK(process.wait() == status);
  const auto errors = process.errors();
  CAPTURE(errors);
  CHECK(errors.starts_with("error: "));
  CHECK(std::ranges::count(errors, '\n') == 1);
  CHECK_THAT(errors, ContainsSubstring(cause));
}

// The addresses at which the process listens for TCP, in the kernel's hexadecimal.
std::set<std::string> listening_addresses(pid_t process) {
  std::set<std::string> sockets;
  for (const auto& entry : std::filesystem::directory_iterator(concat("/proc/", process, "/fd"))) {
    std::error_code closed;
    sockets.insert(std::filesystem::read_symlink(entry, closed));
  }
  std::set<std::string> addresses;
  std::istringstream table(read_file("/proc/net/tcp") + read_file("/proc/net/tcp6"));
  for (std::string line; std::getline(table, line);) {
    const auto fields = words(line);
    if (fields[3] == "0A" && sockets.contains("socket:[" + fields[9] + "]")) {
      addresses.insert(fields[1].substr(0, fields[1].find(':')));
    }
  }
  return addresses;
}

const std::set<std::string> kOnlyLoopback{"0100007F"};

// The variables that start `rank` of two by hand, meeting at `port`.
std::string by_hand(int rank, int port) {
  return concat("RANK=", rank, " WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=", port);
}

int free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  REQUIRE(bind(probe, reinterpret_cast<sockaddr*>(&address), size) == 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  close(probe);
  return ntohs(address.sin_port);
}

}  // namespace

TEST_CASE("jobs that share a machine give one rank's run, however they start", "[train][device]") {
  const int port = free_port();
  Process one(gpt_command("--mock-data"));
  Process two(gpt_command("--mock-data --nproc 2 --ring-size 2"));
  Process three(gpt_command("--mock-data --nproc 3 --micro-batch-size 1"));
  Process first(gpt_command("--mock-data", by_hand(0, port)));
  Process second(gpt_command("--mock-data", by_hand(1, port)));
  const auto expected = all_losses_of(one);
  REQUIRE(expected.numel() == 7);  // five steps, validation and test
  for (auto* process : {&two, &three, &first}) {
    CHECK(error(all_losses_of(*process), expected) < 1e-10);
  }
  CHECK(second.wait() == 0);
  CHECK(second.output().empty());
  CHECK_THAT(three.output(), ContainsSubstring("3 data-parallel x 2 accumulated x 1"));
  CHECK_THAT(three.errors(), Catch::Matchers::Equals(""));
}

TEST_CASE("a GPT learns a text and samples from it", "[train][device]") {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 500; ++i) {
    text += "any layout ";
  }
  Process process(gpt_command(
      "--nproc 2 --train-iters 200 --lr 3e-2 --hidden-dropout 0 --attention-dropout 0 --split 9,1"
      " --eval-interval 150 --sample-tokens 12 --sample-prompt lay --data-path " +
      scratch.write("a,b.txt", text).string()));
  const auto losses = all_losses_of(process);
  CHECK(losses.numel() == 202);
  CHECK_THAT(losses[0].item<double>(), WithinAbs(std::log(256), 0.1));
  CHECK(losses[-1].item<double>() < 0.3);
  CHECK_THAT(process.output(), ContainsSubstring("sample:\nlayout any layo"));
}

TEST_CASE("--exit-interval stops early, with no evaluation", "[train]") {
  Process process(gpt_command("--mock-data --exit-interval 3"));
  CHECK(all_losses_of(process).numel() == 3);
  CHECK_THAT(process.output(), ContainsSubstring("iteration        3/") &&
                                   !ContainsSubstring("iteration        3/       3"));
}

TEST_CASE("an error is printed once, with its exit status", "[train]") {
  const auto [flags, status, cause] = GENERATE(table<std::string, int, std::string>({
      {"--mock-data --no-such-flag", 2, "--no-such-flag"},
      {"--mock-data --global-batch-size 7", 2, "--global-batch-size 7"},
      {"--data-path absent.txt", 2, "absent.txt"},                     // found by every rank
      {"--mock-data --metrics-file /proc/none/m", 2, "/proc/none/m"},  // by rank 0 alone
      {"--mock-data --lr 1e300", 1, "the weights were not updated"},
  }));
  Process process(gpt_command(flags + " --nproc 3"));
  check_one_error(process, status, cause);
}

TEST_CASE("a ViT with fewer tokens than ranks is refused at start-up", "[train]") {
  auto command = words("--preset vit-tiny --shapes-data --patch-dim 28 --nproc 3 --ring-size 3");
  command.insert(command.begin(), program("pretrain_vit"));
  Process process(command);
  check_one_error(process, 2, "needs at least 3 tokens, or a product of at most 2");
}

TEST_CASE("a launcher's variables are checked", "[train]") {
  const auto [variables, cause] = GENERATE(table<std::string, std::string>({
      {"WORLD_SIZE=2", "RANK is not set"},
      {"WORLD_SIZE=2 RANK=2", "RANK is '2'"},
      {"WORLD_SIZE=2 RANK=1", "MASTER_ADDR"},
      {"OMPI_COMM_WORLD_SIZE=4", "OMPI_COMM_WORLD_RANK is not set"},
  }));
  Process process(gpt_command("--mock-data", variables));
  check_one_error(process, 2, cause);
}

TEST_CASE("--nproc under another launcher is refused", "[train]") {
  Process process(gpt_command("--mock-data --nproc 2", "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0"));
  check_one_error(process, 2, "leave out --nproc");
}

TEST_CASE("a job whose other rank never starts ends with one line", "[train]") {
  const int rank = GENERATE(0, 1);
  Process process(
      gpt_command("--mock-data --distributed-timeout-minutes 0.01", by_hand(rank, free_port())));
  check_one_error(process, 1, rank == 0 ? "rank 1 did not come" : "rank 0 is missing");
}

TEST_CASE("a sample is printable, and the text may be saved over during the run", "[train]") {
  const Scratch scratch;
  const auto path = scratch.write("text", std::string(100'000, 'a'));
  Process process(gpt_command(
      "--train-iters 300 --lr 0 --split 1 --sample-tokens 600 --data-path " + path.string()));
  process.wait_for_first_step();
  scratch.write("text", "");
  REQUIRE(process.wait() == 0);
  const auto output = process.output();
  CHECK_NOTHROW(nlohmann::json(output).dump());  // which refuses invalid UTF-8
  CHECK(std::ranges::none_of(
      output, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; }));
}

TEST_CASE("a local job listens on loopback only", "[train]") {
  Process launcher(gpt_command(kEndless + "--nproc 2"));
  const int port = free_port();
  const Process first(gpt_command(kEndless, by_hand(0, port)));
  const Process second(gpt_command(kEndless, by_hand(1, port)));
  launcher.wait_for_first_step();
  first.wait_for_first_step();
  auto ranks = children_of(launcher.id());
  REQUIRE(ranks.size() == 2);
  ranks.push_back(first.id());
  for (const pid_t rank : ranks) {
    CHECK(listening_addresses(rank) == kOnlyLoopback);
  }
  CHECK(listening_addresses(launcher.id()).empty());
}

TEST_CASE("a killed or stalled process ends the whole job", "[train]") {
  const Scratch temporary;
  Process launcher(gpt_command(kEndless + "--nproc 2 --distributed-timeout-minutes 0.1",
                               "TMPDIR=" + temporary.path().string()));
  launcher.wait_for_first_step();
  const auto ranks = children_of(launcher.id());
  REQUIRE(ranks.size() == 2);
  SECTION("a rank is killed") {
    kill(ranks[1], SIGKILL);
    check_one_error(launcher, 1, "was killed by signal 9");
    CHECK(std::filesystem::is_empty(temporary.path()));
  }
  SECTION("a rank stalls") {
    kill(ranks[1], SIGSTOP);
    check_one_error(launcher, 1, "rank 1 did not answer; all_reduce failed");
  }
  SECTION("the launcher is asked to stop") {
    kill(launcher.id(), SIGTERM);
    CHECK(launcher.wait() == 0);
    CHECK(std::filesystem::is_empty(temporary.path()));
  }
  SECTION("it is interrupted") {
    kill(launcher.id(), SIGINT);
    CHECK(launcher.wait() == 128 + SIGINT);
  }
  SECTION("the launcher is killed") { kill(launcher.id(), SIGKILL); }
  CHECK(std::ranges::all_of(ranks, ends_soon));
}

TEST_CASE("a rank that is alive but stuck is named", "[train]") {
  const Scratch scratch;
  const auto pipe = scratch / "rows";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const int never_read = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  fcntl(never_read, F_SETPIPE_SZ, 4096);
  Process launcher(gpt_command(
      kEndless + "--nproc 2 --distributed-timeout-minutes 0.1 --metrics-file " + pipe.string()));
  check_one_error(launcher, 1, "rank 0 stalled outside any operation; all_reduce failed");
  close(never_read);
}

TEST_CASE("the programs describe themselves", "[train]") {
  for (const char* name : {"pretrain_gpt", "pretrain_vit", "vitpar"}) {
    Process version({program(name), "--version"});
    Process help({program(name), "--help"});
    CHECK(version.wait() + help.wait() == 0);
    CHECK_THAT(version.output(), ContainsSubstring("LibTorch 2.") && ContainsSubstring("gloo"));
    CHECK_THAT(help.output(), ContainsSubstring("--nproc"));
  }
  Process absent({program("vitpar"), "launch", "--nproc=2", "./absent"});
  check_one_error(absent, 2, "cannot run ./absent");
}

}  // namespace vitpar::test
