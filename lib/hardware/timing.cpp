// A survey's timing loops, and its comparison of rates with their median.

#include "timing.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <mutex>
#include <thread>

#include "vitpar/dist/device.h"

namespace vitpar::train::survey {
namespace {

// The TF32 switch is the process's, and ranks may be threads. The last user puts it back.
std::mutex mode_mutex;
int mode_users = 0;
bool mode_before = false;

double time_calls(const Action& action, at::Device device, int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t call = 0; call < calls; ++call) {
    action();
  }
  dist::wait_for_stream(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Returns each rate divided by the median of its kind, or 1 for a rate that is not judged.
std::vector<double> shares_of_median(const std::vector<double>& rates,
                                     const std::vector<int>& kinds) {
  std::map<int, std::vector<size_t>> by_kind;
  for (size_t i = 0; i < rates.size(); ++i) {
    if (kinds[i] != kNotJudged && rates[i] > 0) {
      by_kind[kinds[i]].push_back(i);
    }
  }
  std::vector<double> shares(rates.size(), 1);
  for (const auto& [kind, indices] : by_kind) {
    std::vector<double> alike(indices.size());
    std::ranges::transform(indices, alike.begin(), [&](size_t i) { return rates[i]; });
    const double median = median_of(alike);
    for (const size_t i : indices) {
      shares[i] = rates[i] / median;
    }
  }
  return shares;
}

}  // namespace

Largest largest_in(const dist::Group& group) {
  return [group](double own) {
    const auto value = at::tensor(own, at::kDouble);
    group.all_reduce(value, dist::Reduce::max).wait();
    return value.item<double>();
  };
}

std::vector<double> gather_numbers(const dist::Group& group, const std::vector<double>& own) {
  const auto all = at::empty({group.size(), std::ssize(own)}, at::kDouble);
  group.all_gather(all, at::tensor(own, at::kDouble)).wait();
  return {all.const_data_ptr<double>(), all.const_data_ptr<double>() + all.numel()};
}

at::Tensor varied(at::IntArrayRef shape, const at::TensorOptions& options) {
  return at::arange(c10::multiply_integers(shape), options.dtype(at::kFloat))
      .sin_()
      .view(shape)
      .to(options);
}

MatmulMode::MatmulMode(at::Device device, bool tf32) {
  if (device.is_cuda()) {
    const std::scoped_lock lock(mode_mutex);
    if (mode_users++ == 0) {
      mode_before = at::globalContext().allowTF32CuBLAS();
    }
    at::globalContext().setAllowTF32CuBLAS(tf32);
    is_set_ = true;
  }
}

MatmulMode::~MatmulMode() {
  const std::scoped_lock lock(mode_mutex);
  if (is_set_ && --mode_users == 0) {
    at::globalContext().setAllowTF32CuBLAS(mode_before);
  }
}

std::vector<double> time_stretches(const Action& action, at::Device device, const Largest& together,
                                   double stretch_seconds) {
  together(time_calls(action, device, 1));
  std::vector<double> stretches;
  int64_t batch = 1;
  for (int stretch = 0; stretch < 3; ++stretch) {
    double seconds = 0;
    double calls = 0;
    while (seconds < stretch_seconds) {
      const double taken = together(time_calls(action, device, batch));
      seconds += taken;
      calls += static_cast<double>(batch);
      // Long batches hide the wait for the device. They grow slowly, since a first one may mislead.
      const double growth = std::min(stretch_seconds / 2 / taken, 8.0);
      batch = std::max<int64_t>(std::llround(static_cast<double>(batch) * growth), 1);
    }
    stretches.push_back(seconds / calls);
  }
  return stretches;
}

double seconds_per_call(const Action& action, at::Device device, const Largest& together,
                        double stretch_seconds) {
  return std::ranges::min(time_stretches(action, device, together, stretch_seconds));
}

int64_t choose_message_bytes(const std::function<Action(int64_t bytes)>& prepare,
                             const dist::Group& world, double seconds) {
  constexpr int kGrowth = 8;
  const int64_t largest = world.device().is_cpu() ? 16 << 20 : 128 << 20;
  int64_t bytes = 256 << 10;
  for (; bytes < largest; bytes *= kGrowth) {
    const Action action = prepare(bytes);
    // The first call may have to connect, or wait for a rank that is late.
    const double first = time_calls(action, world.device(), 1);
    const double taken = std::min(first, time_calls(action, world.device(), 1));
    if (kGrowth * largest_in(world)(taken) > seconds) {
      break;
    }
  }
  return bytes;
}

Rates find_slow(const std::function<std::vector<double>()>& measure, const std::vector<int>& kinds,
                double limit, double pause_seconds) {
  Rates rates{.best = std::vector<double>(kinds.size())};
  std::vector<double> best_shares(kinds.size());
  for (int round = 0; round == 0 || (round < kRounds && !rates.slow.empty()); ++round) {
    // The pauses grow, so that whatever else kept a core busy has time to end or to move.
    std::this_thread::sleep_for(std::chrono::duration<double>(round * pause_seconds));
    const std::vector<double> now = measure();
    const std::vector<double> shares = shares_of_median(now, kinds);
    rates.slow.clear();
    for (size_t i = 0; i < kinds.size(); ++i) {
      rates.best[i] = std::max(rates.best[i], now[i]);
      best_shares[i] = std::max(best_shares[i], shares[i]);
      if (best_shares[i] < limit) {
        rates.slow.push_back({i, best_shares[i]});
      }
    }
  }
  return rates;
}

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace vitpar::train::survey
