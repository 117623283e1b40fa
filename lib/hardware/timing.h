#pragma once

// Timing on several ranks at once, and telling a slow part from a noisy moment.

#include <cstdint>
#include <functional>
#include <vector>

#include "vitpar/dist/group.h"

namespace vitpar::train::survey {

// A max-reduction of one value over the ranks that work together.
using Largest = std::function<double(double)>;
Largest largest_in(const dist::Group& group);

// Returns the concatenation of `own` from each rank of the group.
std::vector<double> gather_numbers(const dist::Group& group, const std::vector<double>& own);

// Returns a tensor to compute with. Zeros would draw less power than real weights, and run faster.
at::Tensor varied(at::IntArrayRef shape, const at::TensorOptions& options);

// For as long as this lives, a GPU's fp32 matmuls use TF32 or do not.
class MatmulMode {
 public:
  MatmulMode(at::Device device, bool tf32);
  ~MatmulMode();
  MatmulMode(const MatmulMode&) = delete;
  MatmulMode& operator=(const MatmulMode&) = delete;

 private:
  bool is_set_ = false;
};

using Action = std::function<void()>;

// Returns the mean time of a call in the best of three intervals, after a warm-up call. The ranks
// that work together make the same number of calls.
double seconds_per_call(const Action& action, at::Device device, const Largest& together,
                        double stretch_seconds);
// Returns that time in each of the three intervals.
std::vector<double> time_stretches(const Action& action, at::Device device, const Largest& together,
                                   double stretch_seconds);

// Returns a message size that is large enough to show the bandwidth, unless the network is so slow
// that it would take longer than `seconds`. Every rank of `world` gets the same size.
int64_t choose_message_bytes(const std::function<Action(int64_t bytes)>& prepare,
                             const dist::Group& world, double seconds);

struct Rates {
  struct Slow {
    size_t index = 0;
    double share = 0;  // of the median, in its best round
  };

  std::vector<double> best;  // over the rounds
  std::vector<Slow> slow;
};

inline constexpr int kRounds = 5;
inline constexpr int kNotJudged = -1;

// Calls `measure` for the rates of some ranks or links, and compares those of one kind with their
// median. A rate is slow if it is below `limit` times the median in each of `kRounds` rounds, so
// this measures again while any rate has been slow in every round. A rate of 0 means no
// measurement.
Rates find_slow(const std::function<std::vector<double>()>& measure, const std::vector<int>& kinds,
                double limit, double pause_seconds);

// For an even count this is the upper median, so that of two rates the slower is compared with the
// faster.
double median_of(std::vector<double> values);

}  // namespace vitpar::train::survey
