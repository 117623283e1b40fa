#include "vitpar/selftest/selftest.h"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <sched.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include <future>
#include <thread>

#include "hardware/timing.h"
#include "support/commands.h"
#include "support/models.h"
#include "support/run.h"
#include "support/wrong_kernel.h"
#include "vitpar/config/command.h"
#include "vitpar/train/verify.h"

namespace vitpar::test {
namespace {

using SelfTestPart = train::SelfTest::Part;

constexpr int64_t kTimedMatrix = 64;

struct Finding {
  std::string report, failures, yaml;
  std::vector<dist::Operation> operations;
};

struct Cluster {
  std::vector<int> nodes;                 // of each rank
  std::function<void(int rank)> prepare;  // on the rank's thread
  std::function<void(int rank, const dist::Operation&)> observe;
};

// Runs the parts on ranks that are threads on the CPU. Each node has a loopback address of its own.
std::vector<Finding> self_test(const Cluster& cluster, const std::vector<SelfTestPart>& parts) {
  setenv("TORCH_FR_BUFFER_SIZE", "0", /*replace=*/0);
  at::set_num_threads(1);
  const auto size = static_cast<int>(cluster.nodes.size());
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const auto run = [&](int rank) {
    at::get_num_threads();  // OpenMP resets a thread's cores when it first meets that thread
    if (cluster.prepare) {
      cluster.prepare(rank);
    }
    Finding found;
    const dist::Observer observer = [&](const dist::Operation& operation) {
      found.operations.push_back(operation);
      if (cluster.observe) {
        cluster.observe(rank, operation);
      }
    };
    const dist::Job job{.rank = rank,
                        .size = size,
                        .store = store,
                        .timeout = std::chrono::minutes(2),
                        .address = concat("127.0.0.", 1 + cluster.nodes[rank])};
    const dist::World world(job, {.device = at::kCPU, .observer = observer});
    train::SelfTest test(job, world, {.stretch_seconds = 0.004, .matrix_size = kTimedMatrix});
    for (const SelfTestPart part : parts) {
      test.run(part);
    }
    world.all().barrier();
    found.report = test.take_report();
    found.failures = c10::Join("\n", test.failures());
    found.yaml = test.yaml();
    return found;
  };
  std::vector<std::future<Finding>> ranks(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks[rank] = std::async(std::launch::async, run, rank);
  }
  std::vector<Finding> findings(size);
  Trace trace(size);
  for (int rank = 0; rank < size; ++rank) {
    findings[rank] = ranks[rank].get();
    trace[rank] = findings[rank].operations;
  }
  CHECK(replay(trace).empty());
  return findings;
}

// Has `Plant` see the arguments of each of ATen's operations that this thread calls from now on.
template <void (*Plant)(std::string_view name, c10::ArrayRef<const c10::IValue> arguments)>
void plant_on_thread() {
  const auto before = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    Plant(call.name(), call.inputs());
    return nullptr;
  };
  at::addThreadLocalCallback(at::RecordFunctionCallback(before).needsInputs(true));
}

void delay_products(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  if (name == "aten::mm" && arguments[0].toTensor().scalar_type() == at::kFloat) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// Over Gloo, a reduce-scatter of two ranks ends in a sum over two rows. This spoils it in fp32.
void spoil_reduce_scatter(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
  if (name == "aten::sum" && arguments.size() > 2) {
    const at::Tensor& rows = arguments[0].toTensor();
    if (rows.scalar_type() == at::kFloat && rows.dim() == 2 && rows.size(0) == 2 &&
        rows.size(1) > 500) {
      rows[0].mul_(2);
    }
  }
}

std::function<void(int)> only_on(int planted, void (*plant)()) {
  return [=](int rank) {
    if (rank == planted) {
      plant();
    }
  };
}

// The first core that this thread may use, as a set.
cpu_set_t one_core() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  int first = 0;
  while (!CPU_ISSET(first, &cores)) {
    ++first;
  }
  CPU_ZERO(&cores);
  CPU_SET(first, &cores);
  return cores;
}

}  // namespace

TEST_CASE("the self-test passes on three ranks, and writes its figures", "[train][selftest]") {
  const Scratch scratch;
  // Ranks on one core are not judged, so no timing can fail the test.
  Process job({"taskset", "-c", concat(sched_getcpu()), program("vitpar"), "selftest", "--nproc",
               "3", "--threads", "1", "--device", "cpu", "--output", scratch / "figures.yaml"});
  const int status = job.wait();
  CAPTURE(job.output(), job.errors());
  REQUIRE(status == 0);
  CHECK_THAT(
      job.output(),
      ContainsSubstring("3 ranks on 1 node over gloo") &&
          ContainsSubstring("ok: all_reduce, reduce_scatter, all_gather, all_to_all") &&
          ContainsSubstring("ok: recomputation, data, zero-1, zero-2, zero-3, tensor, "
                            "sequence-parallel, ulysses, ring, pipeline, vocabulary, experts") &&
          ContainsSubstring("skipped: all that is between nodes") &&
          ContainsSubstring("skipped: judging the speed and the links of ranks 0 to 2"));
  CHECK_THAT(read_file(scratch / "figures.yaml"),
             ContainsSubstring("result: \"passed\"\nfailures: []") &&
                 ContainsSubstring("\nmatrix_flops_per_second:\n  fp64:\n    least: ") &&
                 ContainsSubstring("name: \"all_to_all\", ranks: 3, latency_seconds: ") &&
                 ContainsSubstring("ranks: [2, 0], message_bytes: "));
}

TEST_CASE("the self-test fails for a wrong kernel, and names it and its rank",
          "[train][selftest]") {
  if (!ops::has_kernels(at::kCPU)) {
    SKIP("this CPU has no kernels");
  }
  const Scratch scratch;
  Process job(command_line(concat(with_wrong_kernel("rope", 1),
                                  "vitpar selftest --nproc 2 --device cpu --output ",
                                  (scratch / "figures.yaml").string())));
  CHECK(job.wait() == 1);
  CHECK(job.errors().starts_with("error: the self-test failed:\n  - rank 1 (on "));
  CHECK(job.errors().rfind("error:") == 0);
  CHECK_THAT(job.errors(),
             ContainsSubstring("the kernel rope in fp32 differs from its reference") &&
                 !ContainsSubstring("the kernel norm"));
  CHECK_THAT(read_file(scratch / "figures.yaml"), ContainsSubstring("result: \"failed\"") &&
                                                      ContainsSubstring("the kernel rope") &&
                                                      ContainsSubstring("latency_seconds"));
  CHECK_THAT(job.output(), ContainsSubstring("ok: recomputation, data, zero-1"));
}

TEST_CASE("after a fault of the device, the self-test's file has the cause and its advice works",
          "[train][selftest]") {
  if (!ops::has_kernels(at::kCPU)) {
    SKIP("this CPU has no kernels");
  }
  const Scratch scratch;
  const auto command = concat(with_wrong_kernel("device"), "vitpar selftest --device cpu --output ",
                              (scratch / "figures.yaml").string());
  CHECK(Process(command_line(command)).wait() == 1);
  CHECK_THAT(read_file(scratch / "figures.yaml"), ContainsSubstring("result: \"failed\"") &&
                                                      ContainsSubstring("illegal memory access") &&
                                                      ContainsSubstring("--kernels reference"));
  Process job(command_line(command + " --kernels reference"));
  CHECK(job.wait() == 0);
  CHECK_THAT(job.output(),
             ContainsSubstring("ok: attend\n") && ContainsSubstring("skipped: our own kernels"));
}

TEST_CASE("the self-test refuses a file that it cannot write, before it starts",
          "[train][selftest]") {
  Process job(command_line("vitpar selftest --nproc 2 --device cpu --output missing/figures.yaml"));
  CHECK(job.wait() == 2);
  CHECK_THAT(job.errors(), ContainsSubstring("missing/figures.yaml: No such file"));
  CHECK(job.output().empty());
  CHECK_THAT(error_of("vitpar selftest --output ."), ContainsSubstring("is not a regular file"));
}

TEST_CASE("the self-test says what one rank cannot check", "[train][selftest]") {
  train::SelfTest test({}, alone(), {.stretch_seconds = 0.004, .matrix_size = kTimedMatrix});
  for (const SelfTestPart part : train::SelfTest::kParts) {
    CHECK_THAT(test.yaml(), ContainsSubstring("result: \"incomplete\""));
    test.run(part);
  }
  CHECK_THAT(test.yaml(), ContainsSubstring("result: \"passed\"") &&
                              ContainsSubstring("every kind of parallelism, since there is one") &&
                              ContainsSubstring("collectives: []"));
}

TEST_CASE("the self-test's collectives suit nodes of any size, in an order that NCCL takes",
          "[train][selftest]") {
  const auto found = self_test({.nodes = {0, 1, 0, 1, 0, 2, 0, 1, 0}},
                               {SelfTestPart::collectives, SelfTestPart::collective_speed});
  CHECK(found[0].failures.empty());
  CHECK_THAT(found[0].report, ContainsSubstring("9 ranks on 3 nodes") &&
                                  ContainsSubstring("within_node, 5 ranks") &&
                                  ContainsSubstring("between_nodes, 3 ranks") &&
                                  ContainsSubstring("world, 9 ranks"));
  CHECK(found[8].report == found[0].report);
}

TEST_CASE("the self-test names a wrong collective", "[train][selftest]") {
  const auto found =
      self_test({.nodes = {0, 0}, .prepare = only_on(1, plant_on_thread<spoil_reduce_scatter>)},
                {SelfTestPart::collectives});
  CHECK(found[0].failures.starts_with("rank 1 (on "));
  CHECK(found[0].failures.ends_with(
      "reduce_scatter in the within_node group gives wrong values of type Float"));
}

TEST_CASE("the self-test runs the tiny model in teams, and names one that differs",
          "[train][selftest]") {
  const auto found = self_test(
      {.nodes = {0, 0, 0, 1, 1}, .prepare = only_on(3, plant_on_thread<spoil_reduce_scatter>)},
      {SelfTestPart::layouts});
  CHECK_THAT(found[0].failures,
             ContainsSubstring("ranks 1, 3: the layout zero-1 does not give one rank's run in ") &&
                 !ContainsSubstring("fp64") && !ContainsSubstring("ranks 0") &&
                 !ContainsSubstring("layout ring"));
}

TEST_CASE("the self-test names a slow rank, unless it shares a core", "[train][selftest]") {
  const auto slow_down = only_on(1, plant_on_thread<delay_products>);
  const auto apart = self_test({.nodes = {0, 1}, .prepare = slow_down}, {SelfTestPart::rank_speed});
  CHECK_THAT(apart[0].failures,
             Catch::Matchers::Matches(R"([^]*rank 1 \(on .*\) is slow: .*fp32 matrix rate[^]*)"));
  CHECK_THAT(apart[0].yaml, ContainsSubstring("result: \"failed\""));

  const cpu_set_t core = one_core();
  const auto together = self_test({.nodes = {0, 0},
                                   .prepare =
                                       [&](int rank) {
                                         sched_setaffinity(0, sizeof(core), &core);
                                         slow_down(rank);
                                       }},
                                  {SelfTestPart::rank_speed});
  CHECK(together[0].failures.empty());
  CHECK_THAT(together[0].report, ContainsSubstring("of ranks 0 to 1, where threads outnumber"));
}

TEST_CASE("the self-test names a slow link", "[train][selftest]") {
  const auto delay = [](int rank, const dist::Operation& operation) {
    if (rank == 1 && !operation.sends.empty() && operation.sends[0].peer == 2 &&
        operation.sends[0].bytes > 1000) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
  };
  const auto found = self_test({.nodes = {0, 1, 2}, .observe = delay}, {SelfTestPart::link_speed});
  CHECK_THAT(found[0].failures, Catch::Matchers::Matches(
                                    R"([^]*between rank 1 \(.*\) and rank 2 \(.*\) is slow[^]*)"));
}

TEST_CASE("only what is slow in every measurement is judged to be", "[train][selftest]") {
  using train::survey::kNotJudged;
  int calls = 0;
  const auto slow_of = [&](const std::vector<std::vector<double>>& rounds,
                           const std::vector<int>& kinds) {
    calls = 0;
    const auto measure = [&] { return rounds[std::min<size_t>(calls++, rounds.size() - 1)]; };
    std::vector<size_t> indices;
    for (const auto& slow : train::survey::find_slow(measure, kinds, 0.4, 0).slow) {
      indices.push_back(slow.index);
    }
    return indices;
  };
  CHECK(slow_of({{10, 5, 11}}, {0, 0, 0}).empty());
  CHECK(calls == 1);
  CHECK(slow_of({{10, 3, 11}}, {0, 0, 0}) == std::vector<size_t>{1});
  CHECK(calls == 5);
  CHECK(slow_of({{10, 3}, {10, 3}, {10, 3}, {10, 3}, {10, 9}}, {0, 0}).empty());
  CHECK(slow_of({{10, 3}, {3, 10}}, {0, 0}).empty());
  CHECK(slow_of({{3, 3, 10, 10}}, {0, 0, 0, 0}) == std::vector<size_t>{0, 1});
  CHECK(slow_of({{3, 3, 10, 10}}, {0, 0, 1, 1}).empty());
  CHECK(slow_of({{1, 0, 10, 10}}, {kNotJudged, 0, 0, 0}).empty());
}

TEST_CASE("--verify-layout passes a gradient's sign that rounding has turned",
          "[train][selftest]") {
  // With no warm-up, the first step of a bias is all that it holds.
  const auto flags = words(concat(
      "--mock-data --img-h 8 --img-w 8 --patch-dim 2 --num-channels 3 --num-classes 7 --lr 1e-3"
      " --num-layers 4 --hidden-size 64 --num-attention-heads 4 --global-batch-size 8 --bf16"
      " --train-iters 20 --tensor-model-parallel-size 2 --verify-layout 1 --seed ",
      GENERATE(2, 7)));
  const auto settings = config::parse(Program::vit, flags).settings;
  const auto verdicts = on_ranks(2, [&](const dist::World& world) {
    return train::verify_layout(recipe_for(settings), settings, world);
  });
  CAPTURE(verdicts[0].report);
  CHECK(verdicts[0].kept);
}

TEST_CASE("--verify-layout allows for the rounding that Muon magnifies", "[train][selftest]") {
  const auto flags = words(concat(
      kGpt2,
      " --train-iters 9 --verify-layout 5 --zero-stage 1 --output-init-std 0 --optimizer muon ",
      GENERATE("--muon-fp32-matmul-prec medium", "--muon-num-ns-steps 10")));
  const auto settings = config::parse(Program::gpt, flags).settings;
  const auto verdicts = on_ranks(2, [&](const dist::World& world) {
    return train::verify_layout(recipe_for(settings), settings, world);
  });
  CHECK_THAT(verdicts[0].report, ContainsSubstring("in fp32, with the bounds that one rank's"));
  CHECK(verdicts[0].kept);
}

TEST_CASE("--verify-layout finds a kernel that is wrong on every rank", "[train][selftest]") {
  if (!device().is_cpu() || !ops::has_kernels(at::kCPU)) {
    SKIP("needs the CPU's kernels");
  }
  const auto settings =
      config::parse(Program::gpt,
                    words(kGpt2 + " --train-iters 9 --verify-layout 1" + GENERATE("", " --bf16")))
          .settings;
  const WrongKernel wrong("norm");
  const auto verdicts = on_ranks(2, [&](const dist::World& world) {
    return train::verify_layout(recipe_for(settings), settings, world);
  });
  CAPTURE(verdicts[0].report);
  CHECK_FALSE(verdicts[0].kept);
  CHECK(verdicts[0].worst.starts_with("one rank "));
}

TEST_CASE("--verify-layout finds a fault that fp64 does not have", "[train][selftest]") {
  const auto verify = [](const std::string& flags, bool spoiled) {
    const auto settings =
        config::parse(Program::gpt,
                      words(kGpt2 + " --train-iters 9 --verify-layout 3 --zero-stage 1 " + flags))
            .settings;
    return on_ranks(2, [&](const dist::World& world) {
      if (spoiled && world.rank() == 1) {
        plant_on_thread<spoil_reduce_scatter>();
      }
      return train::verify_layout(recipe_for(settings), settings, world);
    });
  };
  const auto [flags, precision] = GENERATE(table<std::string, std::string>(
      {{"", "fp32"}, {"--bf16", "bf16"}, {"--fp16 --initial-loss-scale 1e8", "fp16"}}));
  const auto sound = verify(flags, false);
  CAPTURE(sound[0].report);
  CHECK((sound[0].kept && sound[1].kept));
  CHECK_THAT(sound[0].report, ContainsSubstring("3 iterations in fp64") &&
                                  ContainsSubstring("3 iterations in " + precision));
  CHECK((sound[0].report.find("larger ones overflow") != std::string::npos) ==
        (precision == "fp16"));

  const auto spoiled = verify(flags, true);
  CHECK((!spoiled[0].kept && !spoiled[1].kept));
  CHECK(spoiled[1].precision == precision);
}

}  // namespace vitpar::test
