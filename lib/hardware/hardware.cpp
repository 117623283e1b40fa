// Interpolates rates, adapts hardware to a job, and has the built-in figures.

#include "vitpar/hardware/hardware.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "figures.h"
#include "io/files.h"
#include "process/machine.h"

namespace vitpar::train {
namespace {

// A node of eight GPUs. docs/step-time.md says where each figure comes from.
struct Gpu {
  std::string_view name;
  double gibibytes;
  double peak_16, peak_32, peak_64;  // TFLOP/s by the vendor; TF32 has half of the first
  double matmul_share;               // of the peak, which the largest matmuls reach
  double attention_share;            // likewise, without dropout
  double attention_dropout_share;
  double memory;                      // GB/s by the vendor
  double within_node, between_nodes;  // GB/s that each GPU's collectives reach
};

constexpr std::array kGpus{Gpu{"a100", 79.2, 312, 19.5, 19.5, 0.82, 0.6, 0.5, 2039, 200, 20},
                           Gpu{"a100-40gb", 39.4, 312, 19.5, 19.5, 0.82, 0.6, 0.5, 1555, 200, 20},
                           Gpu{"h100", 79.2, 989, 67, 67, 0.7, 0.55, 0.33, 3350, 300, 20},
                           Gpu{"h200", 139.8, 989, 67, 67, 0.7, 0.55, 0.33, 4800, 300, 20}};

constexpr double kGpuMemoryShare = 0.85;      // of the vendor's figure, which a long copy reaches
constexpr double kGpuElementwiseShare = 0.6;  // and which norms and activations reach

// Returns the rate that tends to `best`, and is half of that at `half_size`.
Rate saturating(double best, double half_size) { return {{{half_size, best / 2}, {1e9, best}}}; }

Network uniform_network(double latency_seconds, double bytes_per_second) {
  Network network;
  network.links.fill({latency_seconds, bytes_per_second});
  return network;
}

Hardware built_in(const Gpu& gpu, bool tf32) {
  const auto speeds = [&](double matmul_peak, double attention_peak) {
    return Speeds{saturating(1e12 * matmul_peak * gpu.matmul_share, 200),
                  saturating(1e12 * attention_peak * gpu.attention_share, 24),
                  saturating(1e12 * attention_peak * gpu.attention_dropout_share, 24),
                  1e9 * gpu.memory * kGpuElementwiseShare};
  };
  return {.name = std::string(gpu.name),
          .device_bytes = gpu.gibibytes * 0x1p30,
          .peak_flops = 1e12 * gpu.peak_16,
          .speeds = {{at::kBFloat16, speeds(gpu.peak_16, gpu.peak_16)},
                     {at::kHalf, speeds(gpu.peak_16, gpu.peak_16)},
                     {at::kFloat, speeds(tf32 ? gpu.peak_16 / 2 : gpu.peak_32, gpu.peak_32)},
                     {at::kDouble, speeds(gpu.peak_64, gpu.peak_64 / 4)}},
          .memory_bytes_per_second = 1e9 * gpu.memory * kGpuMemoryShare,
          .operation_seconds = 40e-6,
          .within_node = uniform_network(5e-6, 1e9 * gpu.within_node),
          .between_nodes = uniform_network(20e-6, 1e9 * gpu.between_nodes),
          .overlap_cost = 0.15};
}

// This machine's cores and memory, with the speeds of a server that has AVX2, and of Gloo.
Hardware typical_cpu() {
  const auto speeds = [](double flops) {
    return Speeds{saturating(flops, 8), saturating(0.7 * flops, 6), saturating(0.6 * flops, 8),
                  15e9};
  };
  return {.name = "cpu",
          .ranks_per_node = usable_cores(),
          .device_bytes = memory_for_rank(at::kCPU, usable_cores()),
          .speeds = {{at::kBFloat16, speeds(80e9)},
                     {at::kHalf, speeds(80e9)},
                     {at::kFloat, speeds(100e9)},
                     {at::kDouble, speeds(45e9)}},
          .memory_bytes_per_second = 20e9,
          .operation_seconds = 20e-6,
          .within_node = uniform_network(100e-6, 1.5e9),
          .between_nodes = uniform_network(200e-6, 1e9),
          .overlap_cost = 1,
          .is_cpu = true,
          .cores = usable_cores()};
}

}  // namespace

double Rate::at(double size) const {
  auto upper = by_size.lower_bound(size);
  if (upper == by_size.end() || by_size.size() == 1) {
    return by_size.rbegin()->second;
  }
  std::advance(upper, upper == by_size.begin() ? 1 : 0);
  const auto lower = std::prev(upper);
  const double share = (1 / size - 1 / upper->first) / (1 / lower->first - 1 / upper->first);
  const double seconds = (1 - share) / upper->second + share / lower->second;
  // Noise in the first two points must not make smaller work faster.
  return share > 1 ? 1 / std::max(seconds, 1 / lower->second) : 1 / seconds;
}

double Hardware::threads_per_core() const {
  return is_cpu
             ? std::max(static_cast<double>(ranks_per_node * threads) / static_cast<double>(cores),
                        1.0)
             : 1;
}

Hardware Hardware::with_ranks_per_node(int64_t ranks,
                                       std::optional<int64_t> threads_per_rank) const {
  Hardware other = *this;
  other.ranks_per_node = ranks;
  if (!is_cpu) {
    return other;
  }
  const int64_t all_threads = std::min(ranks_per_node * threads, cores);
  other.threads = threads_per_rank.value_or(std::max<int64_t>(all_threads / ranks, 1));
  other.device_bytes *= static_cast<double>(ranks_per_node) / static_cast<double>(ranks);
  const double slower = other.threads_per_core() / threads_per_core();
  const double faster = static_cast<double>(other.threads) / static_cast<double>(threads) / slower;
  for (auto& [type, own] : other.speeds) {
    for (Rate* rate : {&own.matmul, &own.attention, &own.attention_with_dropout}) {
      for (auto& [size, per_second] : rate->by_size) {
        per_second *= faster;
      }
    }
    own.elementwise *= faster;
  }
  other.memory_bytes_per_second *= faster;
  other.operation_seconds *= slower;
  for (Network::Link& link : other.within_node.links) {
    link = {link.latency_seconds * slower, link.bytes_per_second / slower};
  }
  return other;
}

std::vector<std::string> hardware_names() {
  std::vector<std::string> names(kGpus.size());
  std::ranges::transform(kGpus, names.begin(),
                         [](const Gpu& gpu) { return std::string(gpu.name); });
  return names;
}

Hardware find_hardware(const std::string& name_or_file, bool tf32) {
  const auto* gpu = std::ranges::find(kGpus, io::lower_case(name_or_file), &Gpu::name);
  if (gpu != kGpus.end()) {
    return built_in(*gpu, tf32);
  }
  std::error_code ignored;
  require(
      std::filesystem::exists(name_or_file, ignored),
      fmt::format("--hardware {} is neither a file nor one of {}; vitpar selftest --output FILE "
                  "measures any other",
                  name_or_file, fmt::join(hardware_names(), ", ")));
  return read_hardware(name_or_file, tf32);
}

Hardware typical_hardware(bool is_cpu, bool tf32) {
  return is_cpu ? typical_cpu() : find_hardware("h100", tf32);
}

}  // namespace vitpar::train
