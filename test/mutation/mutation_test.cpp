// Damaged files give a result or an InputError: no other exception, crash, hang or runaway memory.
// The cases run in batches, each in a copy of this program that is under caps and keeps a journal.
//
//   VITPAR_MUTATION_FIRST=2000 VITPAR_MUTATION_COUNT=100000 vitpar_tests "[mutation]"
//
// VITPAR_MUTATION_ONLY=manifest passes over the seeds of files whose path lacks that word.
#include <ATen/Parallel.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>

#include "support/check.h"
#include "targets.h"

namespace vitpar::test::mutation {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUsualCases = 2000;
constexpr int64_t kMostFailures = 200;
constexpr int64_t kMostGrowthBytes = int64_t{256} << 20;  // of the resident memory, in a batch
constexpr int64_t kAddressBytes = int64_t{2} << 30;       // beyond those that a batch starts with

int64_t from_environment(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoll(text) : otherwise;
}

// Each way to fail, to see that it is noticed.
std::vector<Target> faulty_targets() {
  const auto hoard = [](Calls& /*calls*/) { at::ones({kMostGrowthBytes * 5 / 4}, at::kByte); };
  const auto spin = [](Calls& /*calls*/) {
    while (getpid() > 0) {
    }
  };
  return {{"text/a.txt", kText, [](Calls& /*calls*/) { throw InputError("as it should"); }},
          {"text/a.txt", kText, [](Calls& /*calls*/) { throw Error("at run time"); }},
          {"text/a.txt", kText, hoard},
          {"text/a.txt", kText, spin, 0.05},
          {"text/a.txt", kText, [](Calls& /*calls*/) { std::abort(); }}};
}

int64_t status_bytes(const std::string& name) {
  const std::string status = read_file("/proc/self/status");
  return std::stoll(status.substr(status.find(name + ":") + name.size() + 1)) * 1024;
}

void set_cap(decltype(RLIMIT_AS) resource, rlim_t cap) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(cap, limit.rlim_max);
  REQUIRE(setrlimit(resource, &limit) == 0);
}

// "accepted", "refused: ..." or "FAILED: ...". Either timer ends the process.
std::string outcome_of(const Target& target) {
  const auto microseconds = static_cast<int64_t>(target.cpu_seconds * 1e6);
  const itimerval timer{{}, {microseconds / 1'000'000, microseconds % 1'000'000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
  alarm(60);
  fs::remove_all("out");
  fs::create_directory("out");
  Calls calls;
  try {
    calls.attempt([&] { target.use(calls); });
  } catch (const std::exception& error) {
    return concat("FAILED: it threw what is no InputError: ", error.what());
  }
  // A reader may pass off the cap as a fault of its input.
  for (const std::string& refusal : calls.refusals) {
    if (refusal.find("bad_alloc") != std::string::npos ||
        refusal.find("allocate memory") != std::string::npos) {
      return "FAILED: it ran out of memory: " + refusal;
    }
  }
  return calls.refusals.empty() ? "accepted" : "refused: " + calls.refusals.front();
}

// The journal has a line for each case: its seed and its file, and once that is known its outcome.
// A failed case's file stays in failed/.
void run_batch(int64_t first, int64_t count, bool is_faulty) {
  const auto targets = is_faulty ? faulty_targets() : all_targets();
  at::set_num_threads(1);
  set_cap(RLIMIT_CORE, 0);
  if (is_faulty) {
    put("text/a.txt", "a");
  } else {
    put_samples();
  }
  std::vector<std::string> originals;
  std::string unusable;
  for (const Target& target : targets) {
    Dice dice(0);
    originals.push_back(read_file(target.file));
    put(target.file, target.form(originals.back(), dice, 0));
    const std::string outcome = is_faulty ? "accepted" : outcome_of(target);
    unusable += outcome == "accepted" ? "" : concat(target.file.string(), ": ", outcome, "\n");
  }
  REQUIRE_THAT(unusable, Catch::Matchers::Equals(""));
  set_cap(RLIMIT_AS, status_bytes("VmSize") + kAddressBytes);
  set_cap(RLIMIT_FSIZE, 32 << 20);
  std::signal(SIGXFSZ, SIG_IGN);  // as a trainer does
  // Catch2's report of a crash allocates, and so hangs after a crash within the allocator.
  for (const int fatal : {SIGSEGV, SIGABRT, SIGFPE, SIGILL}) {
    std::signal(fatal, SIG_DFL);
  }
  const int64_t most_resident = status_bytes("VmHWM") + kMostGrowthBytes;

  const char* only = std::getenv("VITPAR_MUTATION_ONLY");
  // With the last case's own minute, this is within the time that a `Process` is waited for.
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(40);
  std::ofstream journal("journal");
  for (int64_t seed = first; seed < first + count && std::chrono::steady_clock::now() < end;
       ++seed) {
    const size_t index = seed % targets.size();
    const Target& target = targets[index];
    if (!is_faulty && only != nullptr && target.file.string().find(only) == std::string::npos) {
      journal << seed << ' ' << target.file.string() << " skipped\n";
      continue;
    }
    Dice dice(seed);
    const int mutations = dice.one_in(4) ? 2 + static_cast<int>(dice.below(3)) : 1;
    const std::string mutated = target.form(originals[index], dice, mutations);
    const fs::path kept = concat("failed/", seed);
    put(target.file, mutated);
    put(kept, mutated);
    journal << seed << ' ' << target.file.string() << ' ' << std::flush;
    std::string outcome = outcome_of(target);
    const bool has_grown = status_bytes("VmHWM") > most_resident;
    if (has_grown) {
      outcome = concat("FAILED: its memory grew to ", status_bytes("VmHWM") >> 20, " MiB");
    }
    journal << outcome.substr(0, std::min<size_t>(outcome.find('\n'), 300)) << '\n' << std::flush;
    if (!outcome.starts_with("FAILED")) {
      fs::remove(kept);
    }
    put(target.file, originals[index]);
    if (has_grown) {
      break;  // the peak can only be reset by a new process
    }
  }
}

struct Findings {
  std::vector<std::string> failures;
  std::map<std::string, std::map<std::string, int>> counts;  // by file, then by outcome
};

std::string ending_of(int status) {
  const int signal = status - 128;
  return signal == SIGPROF || signal == SIGALRM
             ? "it did not end in time"
             : concat("it crashed: ", signal > 0 ? strsignal(signal) : "it called exit");
}

// A folder in memory if there is one, since checkpoints are synced to their disk.
class BatchFolder {
 public:
  BatchFolder()
      : path_((access("/dev/shm", W_OK) == 0 ? fs::path("/dev/shm") : fs::temp_directory_path()) /
              "vitpar-mutation-XXXXXX") {
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
  ~BatchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  BatchFolder(const BatchFolder&) = delete;
  BatchFolder& operator=(const BatchFolder&) = delete;

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

// The files of failed cases are copied to `kept`.
Findings run_cases(int64_t first, int64_t count, const fs::path& kept, bool is_faulty = false) {
  Findings findings;
  for (int64_t next = first;
       next < first + count && std::ssize(findings.failures) < kMostFailures;) {
    const BatchFolder folder;
    Process child({concat("VITPAR_MUTATION_FIRST=", next),
                   concat("VITPAR_MUTATION_COUNT=", first + count - next),
                   concat("VITPAR_MUTATION_FAULTY=", is_faulty),
                   "VITPAR_MUTATION_FOLDER=" + folder.path().string(), "VITPAR_TEST_DEVICE=cpu",
                   "XDG_CACHE_HOME=" + folder.path().string(), "TORCH_FR_BUFFER_SIZE=0",
                   fs::read_symlink("/proc/self/exe"), "a batch of mutations"});
    const int status = child.wait();
    std::istringstream journal(read_file(folder.path() / "journal"));
    if (journal.str().empty()) {
      FAIL("the samples could not be made or used:\n" << child.output() << child.errors());
    }
    for (std::string line; std::getline(journal, line); ++next) {
      const auto fields = words(line);
      const bool has_ended = !journal.eof();
      ++findings.counts[fields.at(1)][has_ended ? fields.at(2) : "FAILED:"];
      if (!has_ended || fields[2] == "FAILED:") {
        const auto copy = kept / concat(fields[0], "-", fs::path(fields[1]).filename().string());
        put(copy, read_file(folder.path() / "failed" / fields[0]));
        findings.failures.push_back(concat("seed ", line,
                                           has_ended ? "" : "FAILED: " + ending_of(status),
                                           "; the file is kept as ", copy.string()));
      }
    }
  }
  return findings;
}

}  // namespace

TEST_CASE("a batch of mutations", "[.]") {
  const char* folder = std::getenv("VITPAR_MUTATION_FOLDER");
  if (folder == nullptr) {
    SKIP("only the other tests of mutations start it");
  }
  fs::current_path(folder);
  run_batch(from_environment("VITPAR_MUTATION_FIRST", 0),
            from_environment("VITPAR_MUTATION_COUNT", 0),
            from_environment("VITPAR_MUTATION_FAULTY", 0) != 0);
}

TEST_CASE("mutated files give a result or an InputError", "[mutation]") {
  const int64_t count = from_environment("VITPAR_MUTATION_COUNT", kUsualCases);
  const Findings findings = run_cases(from_environment("VITPAR_MUTATION_FIRST", 0), count,
                                      fs::temp_directory_path() / "vitpar-mutations");
  for (const std::string& failure : findings.failures) {
    FAIL_CHECK(failure);
  }
  // Mutations that are all refused, or all harmless, would reach little.
  int accepted = 0, refused = 0;
  for (auto [file, counts] : findings.counts) {
    UNSCOPED_INFO(file << ": " << counts["accepted"] << " accepted, " << counts["refused:"]
                       << " refused");
    accepted += counts["accepted"];
    refused += counts["refused:"];
  }
  CHECK((accepted + refused < kUsualCases / 2 ||
         std::min(accepted, refused) > (accepted + refused) / 10));
}

TEST_CASE("each way in which a mutation can fail is found, with its seed and its file",
          "[mutation]") {
  const Scratch kept;
  const auto failures = run_cases(0, 5, kept.path(), /*is_faulty=*/true).failures;
  REQUIRE(failures.size() == 4);
  for (int seed = 1; const char* cause : {"no InputError: at run time", "memory grew",
                                          "did not end in time", "crashed"}) {
    CHECK_THAT(failures[seed - 1],
               ContainsSubstring(concat("seed ", seed, " text/a.txt")) && ContainsSubstring(cause));
    CHECK(exists(kept / concat(seed++, "-a.txt")));
  }
}

}  // namespace vitpar::test::mutation
