// The validation rules for a mixture of experts and its router.

#include <algorithm>
#include <array>

#include "rule.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

// Every expert adds a few tensors to a checkpoint. A model with 48 layers of 128 has 6,144 experts.
constexpr int64_t kMostExpertsInAll = 65536;

void router_has_a_choice(Check& c) {
  const Settings& s = c.settings;
  if (s.num_experts > 1 && s.moe_router_topk > s.num_experts) {
    c.fail("{} is more than {}; give at most {}", c.flag("moe-router-topk"), c.flag("num-experts"),
           s.num_experts);
  }
}

// A top-k of 1 that comes from a checkpoint passes, so that such a model can still be opened.
void router_has_a_gradient(Check& c) {
  const Settings& s = c.settings;
  if (s.num_experts > 1 && s.moe_router_topk == 1 && s.moe_router_score_function == "softmax" &&
      !s.moe_router_pre_softmax && c.is_changed("moe-router-topk")) {
    c.fail(
        "with {}, the softmax of the one chosen expert is always 1, so the router would not learn; "
        "give {}",
        c.flag("moe-router-topk"),
        is_from_checkpoint(s, "num-experts")
            ? "at least 2"
            : "--moe-router-pre-softmax, or --moe-router-score-function sigmoid");
  }
}

void bias_has_a_sigmoid(Check& c) {
  if (c.settings.moe_router_enable_expert_bias &&
      c.settings.moe_router_score_function != "sigmoid") {
    c.fail("{} needs --moe-router-score-function sigmoid; give that{}",
           c.flag("moe-router-enable-expert-bias"), c.or_drop("moe-router-enable-expert-bias"));
  }
}

void some_layers_have_experts(Check& c) {
  const Settings& s = c.settings;
  collect_problem(c.problems, [&] {
    const auto marks = expert_layers(s);
    const int64_t layers = std::count(marks.begin(), marks.end(), true);
    if (s.num_experts > 1 && s.num_layers && layers == 0) {
      c.fail("{} leaves {} no layer; give a list with a 1", c.flag("moe-layer-freq"),
             c.flag("num-experts"));
    } else if (layers * s.num_experts > kMostExpertsInAll) {
      c.fail("{} in each of {} layers are more than the {} that a model may have; give at most {}",
             c.flag("num-experts"), layers, kMostExpertsInAll, kMostExpertsInAll / layers);
    }
  });
}

}  // namespace

std::span<const Rule> expert_rules() {
  static constexpr std::array kRules{
      VITPAR_RULE(router_has_a_choice),
      VITPAR_TRAINING_RULE(router_has_a_gradient),
      VITPAR_RULE(bias_has_a_sigmoid),
      VITPAR_RULE(some_layers_have_experts),
  };
  return kRules;
}

}  // namespace vitpar::config
