#pragma once

// Predicts how long a step takes on some hardware. docs/step-time.md describes the model.

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>

#include "vitpar/estimate/estimate.h"

namespace vitpar::train {

// What a rank's time goes to. Traffic counts only as far as computation does not hide it.
enum class Activity : uint8_t {
  matmuls,
  attention,
  elementwise,
  recomputation,
  host,  // starting operations; on a GPU, only while the device waits for that
  tensor_traffic,
  sequence_traffic,  // of Ulysses and the ring
  expert_traffic,
  replica_traffic,  // gradients, and ZeRO's weights
  pipeline,         // its bubble and its transfers
  update,
};

inline constexpr std::array<std::string_view, 11> kActivityNames{
    "matmuls",        "attention",        "elementwise",    "recomputation",    "host",
    "tensor traffic", "sequence traffic", "expert traffic", "gradient traffic", "pipeline",
    "update"};

// Seconds by activity, as a mean over the ranks.
struct StepTime {
  std::array<double, kActivityNames.size()> seconds{};

  double& operator[](Activity activity) { return seconds[static_cast<size_t>(activity)]; }
  double operator[](Activity activity) const { return seconds[static_cast<size_t>(activity)]; }
  double total() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

  void add(const StepTime& other, double times = 1) {
    for (size_t i = 0; i < seconds.size(); ++i) {
      seconds[i] += times * other.seconds[i];
    }
  }
};

// Returns the time of an update of the largest global batch. Reading the data is left out.
StepTime predict_step(const nn::Inventory& model, const RunOptions& run, const Hardware& hardware,
                      const EstimateOptions& options = {});

}  // namespace vitpar::train
