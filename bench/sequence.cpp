// Sequence parallelism against one rank, on the CPU with one thread per rank: the speed of two
// ranks and the activation memory of four. Run it with no arguments; it starts its own ranks.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <iostream>

#include "counted_rank.h"
#include "vitpar/nn/transformer.h"
#include "vitpar/optim/gradients.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

constexpr int64_t kTokens = 8192;
constexpr int kRounds = 10;

struct Usage {
  double seconds = 0;
  double held = 0;  // bytes that forward leaves for backward
  double peak = 0;  // the most at any time, working buffers included
};

// Transformer layers on one sequence, with their gradients summed over the mesh.
class Workload {
 public:
  Workload(const dist::Mesh& mesh, const nn::TransformerOptions& options,
           const dist::SequenceOptions& sequence)
      : model_({.mesh = mesh}, options),
        gradients_(model_.named_parameters(), mesh),
        layout_(mesh, sequence),
        hidden_(options.hidden) {}

  // The largest figures of any rank.
  Usage step() {
    const auto& world = layout_.mesh().world();
    const int64_t before = CountingAllocator::peak = CountingAllocator::live.load();
    at::manual_seed(0);  // tensor ranks need the same input
    const auto x = at::randn({1, layout_.residual().size(), hidden_}).requires_grad_();
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    gradients_.clear();
    const auto loss =
        model_.forward(x, {.layout = layout_, .seed = 0, .first_sample = 0}).square().mean();
    const auto held = static_cast<double>(CountingAllocator::live - before);
    loss.backward();
    gradients_.finish();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    Usage usage{time.count(), held, static_cast<double>(CountingAllocator::peak - before)};
    for (double* figure : {&usage.seconds, &usage.held, &usage.peak}) {
      world.all_reduce(at::from_blob(figure, {1}, at::kDouble), dist::Reduce::max).wait();
    }
    return usage;
  }

 private:
  nn::Transformer model_;
  optim::Gradients gradients_;
  dist::SequenceLayout layout_;
  int64_t hidden_;
};

struct Row {
  const char* name;
  dist::MeshShape shape;
  bool causal = false;
  nn::Recompute recompute = nn::Recompute::none;
};

void measure_speed(const dist::World& world) {
  const nn::TransformerOptions layer{.layers = 1, .hidden = 256, .heads = 4};
  const std::vector<Row> rows{
      {"Ulysses", {.ulysses = 2}}, {"ring", {.ring = 2}}, {"causal ring", {.ring = 2}, true}};
  // One rank, full and causal, and then the rows.
  std::vector<Workload> workloads;
  workloads.reserve(2 + rows.size());
  for (const bool causal : {false, true}) {
    workloads.emplace_back(dist::Mesh(), layer, dist::SequenceOptions{kTokens, causal});
  }
  for (const Row& row : rows) {
    workloads.emplace_back(dist::Mesh(world, row.shape), layer,
                           dist::SequenceOptions{kTokens, row.causal});
  }
  std::vector<double> best(workloads.size(), INFINITY);
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = world.rank() == 0 ? 0 : 2; i < workloads.size(); ++i) {
      best[i] = std::min(best[i], workloads[i].step().seconds);
    }
  }
  if (world.rank() == 0) {
    std::printf(
        "| attention | one rank, s | two ranks, s | speed |\n| --- | ---: | ---: | ---: |\n");
    for (size_t i = 0; i < rows.size(); ++i) {
      const double alone = best[rows[i].causal ? 1 : 0];
      std::printf("| %s | %.2f | %.2f | **%.2fx** |\n", rows[i].name, alone, best[2 + i],
                  alone / best[2 + i]);
    }
  }
}

void print_memory(const char* name, const Usage& usage, const Usage& base) {
  std::printf("| %s | %.1f | **%.3f** | %.1f | %.3f |\n", name, usage.held / 0x1p20,
              usage.held / base.held, usage.peak / 0x1p20, usage.peak / base.peak);
}

void print_memory_header(const char* first) {
  std::printf(
      "\n| %s | held, MiB | ratio | peak, MiB | ratio |\n| --- | ---: | ---: | ---: | ---: |\n",
      first);
}

void measure_memory(const dist::World& world) {
  nn::TransformerOptions model{.layers = 4, .hidden = 128, .heads = 4};
  const bool prints = world.rank() == 0;
  const Usage alone = prints ? Workload({}, model, {kTokens, true}).step() : Usage{};
  if (prints) {
    print_memory_header("layout");
    print_memory("one rank", alone, alone);
  }
  for (const Row& row : std::vector<Row>{
           {"Ulysses 4", {.ulysses = 4}, true},
           {"ring 4, full attention", {.ring = 4}},
           {"ring 4", {.ring = 4}, true},
           {"Ulysses 2 x ring 2", {.ring = 2, .ulysses = 2}, true},
           {"tensor 4", {.tensor = 4}, true},
           {"tensor 4, sequence-parallel", {.tensor = 4, .sequence_parallel = true}, true},
           {"ring 4, selective recomputation", {.ring = 4}, true, nn::Recompute::selective},
           {"ring 4, full recomputation", {.ring = 4}, true, nn::Recompute::full}}) {
    model.recompute = row.recompute;
    const Usage usage = Workload(dist::Mesh(world, row.shape), model, {kTokens, row.causal}).step();
    if (prints) {
      print_memory(row.name, usage, alone);
    }
  }
}

void measure_growth(const dist::World& world) {
  const dist::Mesh mesh(world, {.ring = 2, .ulysses = 2});
  if (world.rank() == 0) {
    print_memory_header("tokens");
  }
  for (const double dropout : {0.0, 0.1}) {
    const nn::TransformerOptions layer{
        .layers = 1, .hidden = 32, .heads = 2, .attention_dropout = dropout};
    const Usage base = Workload(mesh, layer, {kTokens, true}).step();
    const Usage tenfold = Workload(mesh, layer, {10 * kTokens, true}).step();
    if (world.rank() == 0) {
      print_memory(dropout > 0 ? "8,192, attention dropout" : "8,192", base, base);
      print_memory(dropout > 0 ? "81,920, attention dropout" : "81,920", tenfold, base);
    }
  }
}

bool measure_all(const dist::World& world) {
  if (world.size() == 2) {
    measure_speed(world);
  } else {
    measure_memory(world);
    measure_growth(world);
  }
  return true;
}

}  // namespace

int main(int argc, char** /*argv*/) { return bench::run_on_ranks(argc, "", {2, 4}, measure_all); }
