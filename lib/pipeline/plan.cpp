// Measures the passes and the link between ranks, and generates the schedule again from the times.

#include "vitpar/pipeline/plan.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <set>

#include "stopwatch.h"

namespace vitpar::pipeline {
namespace {

void reduce_numbers(const dist::Group& group, std::vector<double>& numbers, dist::Reduce reduce) {
  group.all_reduce(at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble), reduce)
      .wait();
}

Executor executor_for(const dist::Mesh& mesh, const PlanOptions& options) {
  return {mesh, schedule::generate(options.kind, options.request), options.request.costs};
}

}  // namespace

Plan::Plan(const dist::Mesh& mesh, const PlanOptions& options)
    : mesh_(mesh),
      options_(options),
      executor_(executor_for(mesh, options)),
      simulated_idle_(schedule::simulate(executor_.schedule(), options.request.costs).idle_share) {}

void Plan::set_microbatches(int microbatches) {
  if (std::exchange(options_.request.microbatches, microbatches) != microbatches) {
    regenerate();
  }
}

void Plan::regenerate() {
  executor_ = executor_for(mesh_, options_);
  simulated_idle_ = schedule::simulate(executor_.schedule(), options_.request.costs).idle_share;
}

bool Plan::after_step() {
  if (mesh_.pipeline().size() == 1) {
    return false;
  }
  const Span window = options_.timed_steps;
  const bool timed = window.begin <= steps_ && steps_ < window.end;
  const auto& passes = executor_.schedule().passes[mesh_.pipeline().rank()];
  const auto timings = executor_.timings();
  for (size_t i = 0; i < passes.size(); ++i) {
    const double seconds = timings[i].end - timings[i].start;
    busy_ += seconds;
    spent_[{passes[i].kind, passes[i].stage}] += timed ? seconds : 0;
  }
  timed_microbatches_ += timed ? options_.request.microbatches : 0;
  elapsed_ += timings.back().end;
  simulated_sum_ += simulated_idle_;
  ++counted_steps_;
  if (++steps_ != window.end || !timed) {
    return false;
  }
  replan();
  return true;
}

IdleShare Plan::idle_share() {
  std::vector busy{std::exchange(busy_, 0) / mesh_.world().size()};
  std::vector elapsed{std::exchange(elapsed_, 0)};
  reduce_numbers(mesh_.world(), busy, dist::Reduce::sum);
  reduce_numbers(mesh_.world(), elapsed, dist::Reduce::max);
  const auto steps = static_cast<double>(std::exchange(counted_steps_, 0));
  return {elapsed[0] > 0 ? 1 - busy[0] / elapsed[0] : 0,
          steps > 0 ? std::exchange(simulated_sum_, 0) / steps : simulated_idle_};
}

// Returns the shortest time of a few hops, in which each rank sends a message to the next.
double Plan::time_link() const {
  constexpr int kHops = 5;
  const auto& ranks = mesh_.pipeline();
  const auto messages = at::zeros({2, std::max<int64_t>(options_.message_bytes, 1)},
                                  at::TensorOptions(at::kByte).device(mesh_.device()));
  const int next = (ranks.rank() + 1) % ranks.size();
  const int previous = (ranks.rank() + ranks.size() - 1) % ranks.size();
  double best = INFINITY;
  for (int hop = 0; hop < kHops; ++hop) {
    ranks.barrier();
    Stopwatch stopwatch(mesh_.device());
    stopwatch.mark();
    mesh_.pipeline_lane(0, 1).exchange({{messages[0], next}}, {{messages[1], previous}}).wait();
    stopwatch.mark();
    best = std::min(best, stopwatch.seconds().back());
  }
  return best;
}

// Every rank gets the same bits from the all-reduce, and so makes the same schedule.
void Plan::replan() {
  auto& request = options_.request;
  const auto calls = static_cast<double>(timed_microbatches_ * mesh_.stage().size());
  std::set<std::pair<schedule::PassKind, int>> lanes;
  for (const auto& passes : schedule().passes) {
    for (const auto& pass : passes) {
      lanes.emplace(pass.kind, pass.stage);
    }
  }
  std::vector means{time_link() / mesh_.world().size()};
  for (const auto& lane : lanes) {
    means.push_back(spent_[lane] / calls);
  }
  reduce_numbers(mesh_.world(), means, dist::Reduce::sum);

  auto& costs = request.costs;
  costs.stages.resize(schedule().stages());
  for (auto& stage : costs.stages) {
    stage.forward = stage.backward = stage.weight = 0;
  }
  costs.vocabulary = {0, 0, 0, 0, 0, costs.vocabulary.held};
  auto mean = means.begin();
  costs.link = *mean++;
  for (const auto& [kind, stage] : lanes) {
    costs.time_of(kind, stage) += *mean++ / (is_vocabulary(kind) ? request.ranks : 1);
  }
  regenerate();
}

}  // namespace vitpar::pipeline
