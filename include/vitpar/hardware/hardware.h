#pragma once

// What a prediction of a step's time knows of the machines. docs/step-time.md has each figure.

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/dist/world.h"

namespace vitpar::train {

// A rate that grows with the size of the work. The time for a unit of work is taken to be linear in
// 1 / size between two points and below the first, and constant after the last.
struct Rate {
  std::map<double, double> by_size;

  double at(double size) const;
};

// Returns the side of the square matmul that moves as many numbers for each FLOP as this one.
inline double matmul_size(double rows, double inputs, double outputs) {
  return 3 / (1 / rows + 1 / inputs + 1 / outputs);
}

// Returns attention's counterpart of that size. A narrow head leaves more of the time to the
// softmax, and few keys for each query leave more of it to the edges of the kernel's tiles.
inline double attention_size(double head_size, double keys) {
  return 1 / (1 / head_size + 4 / keys);
}

// One rank's speed in one precision. FLOPs are counted as `nn::Costs` counts them.
struct Speeds {
  Rate matmul;                  // FLOP/s, by `matmul_size`
  Rate attention;               // FLOP/s, by `attention_size`
  Rate attention_with_dropout;  // likewise
  double elementwise = 0;       // bytes/s that norms and activations read and write
};

enum class Collective : uint8_t { all_reduce, reduce_scatter, all_gather, all_to_all, exchange };

// Returns how often a collective waits for a link's latency: along a tree for an all-reduce, as
// NCCL has it, and else along a ring.
inline double hops_of(Collective kind, double ranks) {
  return kind == Collective::exchange     ? 1
         : kind == Collective::all_reduce ? std::log2(ranks)
                                          : ranks - 1;
}

// The connection between ranks, for each `Collective`.
struct Network {
  struct Link {
    double latency_seconds = 0;   // of one hop
    double bytes_per_second = 0;  // that a rank sends, while it receives as many
  };
  std::array<Link, 5> links;
  bool is_assumed = false;  // whether a self-test had too few ranks to measure it

  const Link& of(Collective kind) const { return links.at(static_cast<size_t>(kind)); }
};

struct Hardware {
  std::string name;
  int64_t ranks_per_node = 8;
  double device_bytes = 0;  // for each rank
  double peak_flops = 0;    // of 16-bit matmuls, by the vendor's figures; 0 if there are none

  std::map<at::ScalarType, Speeds> speeds;  // of all four floating-point types
  bool has_assumed_speeds = false;          // whether a file had only the rate of square matmuls
  double memory_bytes_per_second = 0;
  double operation_seconds = 0;  // that the host takes to start a module's forward or backward
  Network within_node, between_nodes;
  // The share of a transfer's time by which it slows the computation that it runs beside.
  double overlap_cost = 0;

  // A GPU computes while its host starts the next kernels. A CPU's ranks share their node instead.
  bool is_cpu = false;
  int64_t threads = 1;  // of each rank
  int64_t cores = 1;    // of a node

  // Returns the same machines with another number of ranks on each. By default, a CPU's ranks share
  // the threads that it had.
  Hardware with_ranks_per_node(int64_t ranks, std::optional<int64_t> threads_per_rank = {}) const;
  // Returns how many threads take turns on each core, which is at least 1.
  double threads_per_core() const;
};

std::vector<std::string> hardware_names();

// Returns built-in hardware, or reads a file of `vitpar selftest`. With `tf32`, fp32 has the speeds
// of TF32. Throws an InputError.
Hardware find_hardware(const std::string& name_or_file, bool tf32 = false);

// Returns rough figures for a kind of device that has not been measured.
Hardware typical_hardware(bool is_cpu, bool tf32 = false);

// Measures the world's machines in one precision, in a second or two. Every rank calls it, and gets
// the same figures.
Hardware measure_hardware(const dist::World& world, at::ScalarType type, bool tf32 = false);

}  // namespace vitpar::train
