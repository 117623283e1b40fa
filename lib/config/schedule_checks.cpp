// The validation rules for batch-size schedules, epochs and WSD's final decay.

#include <algorithm>
#include <array>

#include "lengths.h"
#include "rule.h"

namespace vitpar::config {
namespace {

void batch_schedule_is_valid(Check& c) {
  collect_problem(c.problems, [&] { require_valid_batches(c.settings, c.resolved); });
}

void epochs_have_an_end(Check& c) {
  if (c.settings.train_epochs && c.settings.mock_data) {
    c.fail("{} cannot count {}, which never repeat; give --train-iters or --train-samples",
           c.flag("train-epochs"), c.flag("mock-data"));
  }
}

void final_decay_fits(Check& c) {
  constexpr std::array<std::string_view, 3> kLengths{"lr-wsd-decay-iters", "lr-wsd-decay-samples",
                                                     "lr-wsd-decay-fraction"};
  // A benchmark shortens the schedule, and its learning rate does not matter.
  if (c.settings.lr_decay_style != "WSD" || c.settings.benchmark) {
    return;
  }
  const Resolved& r = c.resolved;
  const auto given = std::ranges::find_if(kLengths, [&](auto name) { return c.is_set(name); });
  if (given == kLengths.end()) {
    c.fail(
        "{} needs the length of its final decay; give --lr-wsd-decay-iters, --lr-wsd-decay-samples "
        "or --lr-wsd-decay-fraction",
        c.flag("lr-decay-style"));
  } else if (r.lr_decay_samples > 0 && r.lr_wsd_decay_samples > r.lr_decay_samples) {
    c.fail(
        "{} is longer than the whole schedule ({} samples against {}); give a shorter final decay, "
        "such as --lr-wsd-decay-fraction 0.2",
        c.flag(*given), r.lr_wsd_decay_samples, r.lr_decay_samples);
  }
}

}  // namespace

std::span<const Rule> schedule_rules() {
  static constexpr std::array kRules{
      VITPAR_TRAINING_RULE(batch_schedule_is_valid),
      VITPAR_TRAINING_RULE(epochs_have_an_end),
      VITPAR_TRAINING_RULE(final_decay_fits),
  };
  return kRules;
}

}  // namespace vitpar::config
