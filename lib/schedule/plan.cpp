// The planner's search: it improves several seed orders by sweeps, within a budget of steps.

#include "plan.h"

#include <algorithm>
#include <utility>

#include "seeds.h"
#include "sweep.h"

namespace vitpar::schedule {
namespace {

// The search's budget, under a second of work. Small problems converge much sooner.
constexpr double kPlannerSteps = 3.5e7;

// Whether `time` is less than `other` by more than rounding.
bool is_less(double time, double other) { return time < other * (1 - 1e-12); }

// Returns the busiest rank's work, which is a lower bound on the span.
double least_span(const Graph& graph) {
  std::vector<double> work(graph.ranks);
  for (const Lane& lane : graph.lanes) {
    work[lane.rank] += lane.duration * graph.microbatches;
  }
  return std::ranges::max(work);
}

struct Plan {
  Plan(const Graph& graph, Orders new_orders) : orders(std::move(new_orders)) {
    const Timing timing = time_passes(graph, orders);
    makespan = timing.makespan;
    span = timing.span;
    for (const auto& order : orders) {
      starts.push_back(timing.start[graph.id(order.front(), 0)]);
    }
  }

  bool beats(const Plan& other) const {
    return is_less(makespan, other.makespan) ||
           (!is_less(other.makespan, makespan) && is_less(span, other.span));
  }

  // How long before the end of the step each rank must finish to have at most this span.
  std::vector<double> margins_for(double wanted_span) const {
    std::vector<double> margins = starts;
    for (double& margin : margins) {
      margin = std::max(0.0, makespan - (margin + wanted_span));
    }
    return margins;
  }

  Orders orders;
  double makespan, span;
  std::vector<double> starts;  // by rank
};

class Search {
 public:
  Search(const Graph& graph, double memory_limit, double effort)
      : graph_(graph), sweeper_(graph, memory_limit), budget_(effort * kPlannerSteps) {}

  // Whether less than this fraction of the budget is spent.
  bool is_before(double share) const {
    return static_cast<double>(sweeper_.steps()) < share * budget_;
  }

  // Sweeps forward and backward in turn, and returns the best plan seen. It stops after `patience`
  // rounds with no gain, or after the round that reaches `share` of the budget.
  Plan improve(Plan best, int patience, double share, std::vector<double> margins = {}) {
    margins.resize(graph_.ranks);
    Orders orders = best.orders;
    for (int fruitless = 0; fruitless < patience; ++fruitless) {
      const Orders before = orders;
      for (const auto sweep : {&Sweeper::forward, &Sweeper::backward}) {
        orders = (sweeper_.*sweep)(orders, margins);
        if (Plan next(graph_, orders); next.beats(best)) {
          best = std::move(next);
          fruitless = -1;
        }
      }
      if (orders == before || !is_before(share)) {
        break;
      }
    }
    return best;
  }

  // Makes the ranks that start early also finish early, to shorten the span. The attempted
  // reduction is halved whenever it cannot be had at the same makespan.
  Plan shorten_span(Plan best) {
    const double least = least_span(graph_);
    for (double cut = 1; cut > 0.01 && is_less(least, best.span) && is_before(1);) {
      const auto margins = best.margins_for(best.span - cut * (best.span - least));
      if (Plan next = improve(best, 2, 1, margins); next.beats(best)) {
        best = std::move(next);
      } else {
        cut /= 2;
      }
    }
    return best;
  }

 private:
  const Graph& graph_;
  Sweeper sweeper_;
  double budget_;
};

}  // namespace

Orders plan(const Graph& graph, double memory_limit, double effort) {
  Search search(graph, memory_limit, effort);
  const auto seeds = seed_orders(graph, memory_limit);
  // Every seed gets a short trial, and then the budget goes to the best seeds first.
  std::vector<Plan> plans;
  for (size_t i = 0; i < seeds.size() && (i == 0 || search.is_before(0.5)); ++i) {
    const double share = 0.3 * static_cast<double>(i + 1) / static_cast<double>(seeds.size());
    plans.push_back(search.improve(Plan(graph, seeds[i]), 1, share));
  }
  std::ranges::stable_sort(plans, {}, &Plan::makespan);
  for (size_t i = 0; i < plans.size() && search.is_before(0.8); ++i) {
    plans[i] = search.improve(std::move(plans[i]), 8, 0.8);
  }
  std::ranges::stable_sort(plans, {}, &Plan::makespan);
  Plan best = plans.front();
  for (const Plan& rival : plans) {
    if (is_less(best.makespan, rival.makespan)) {
      break;
    }
    if (Plan next = search.shorten_span(rival); next.beats(best)) {
      best = std::move(next);
    }
  }
  // A gap early in the step may be locked in by now, so restart from the seeds, with margins that
  // make the ranks finish early.
  const double least = least_span(graph);
  for (size_t i = 0; i < seeds.size() && is_less(least, best.span) && search.is_before(1); ++i) {
    if (Plan next = search.improve(Plan(graph, seeds[i]), 2, 1, best.margins_for(least));
        next.beats(best)) {
      best = std::move(next);
    }
  }
  return std::move(best.orders);
}

Orders compact(const Graph& graph, const Orders& orders) {
  return Search(graph, graph.highest_peak(orders), 1).improve(Plan(graph, orders), 1, 1).orders;
}

}  // namespace vitpar::schedule
