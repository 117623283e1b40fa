// What samples take from a bounded part of their train data: moments, classes and a fingerprint.

#include <ATen/TensorOperators.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "data/token_file.h"
#include "io/files.h"
#include "probes.h"
#include "vitpar/core/error.h"
#include "vitpar/fields/samples.h"

namespace vitpar::fields {
namespace {

// Gives the moments a value for each of the series' channels in each step. Those that are empty are
// taken from `measure`. `flag` is "data" or "target".
void complete_moments(Moments& moments, const Series& series, int64_t steps, const char* flag,
                      const std::function<Moments()>& measure) {
  const auto channels = static_cast<size_t>(series.channels());
  if (moments.mean.empty() || moments.stddev.empty()) {
    Moments measured = measure();
    for (size_t channel = 0; channel < channels; ++channel) {
      require(!measured.mean.empty() && std::isfinite(measured.mean[channel]) &&
                  std::isfinite(measured.stddev[channel]),
              "channel ", series.channel_names[channel], " of ", series.description,
              " has no usable train value to measure; leave it out, or give --", flag,
              "-mean and --", flag, "-std");
      measured.stddev[channel] = measured.stddev[channel] > 0 ? measured.stddev[channel] : 1;
    }
    moments = {moments.mean.empty() ? measured.mean : moments.mean,
               moments.stddev.empty() ? measured.stddev : moments.stddev};
  }
  for (const auto& [name, values] : {std::pair("mean", &moments.mean), {"std", &moments.stddev}}) {
    const std::vector<double>& given = *values;
    require(given.size() == 1 || given.size() == channels || given.size() == channels * steps, "--",
            flag, "-", name, " has ", given.size(), " values, and ", series.description, " has ",
            channels, " channels; give one value, or one for each");
    *values = for_each_channel(given, channels * steps);
  }
}

std::string moments_text(const Moments& moments, int64_t channels) {
  constexpr int64_t kShown = 8;
  const auto some = [&](const std::vector<double>& values) {
    return fmt::format("{:.4g}{}",
                       fmt::join(values.begin(), values.begin() + std::min(channels, kShown), " "),
                       channels > kShown ? " ..." : "");
  };
  return fmt::format("mean {}, deviation {}", some(moments.mean), some(moments.stddev));
}

}  // namespace

void Samples::measure_inputs() {
  const Series& series = inputs();
  Encoding& own = options_.encoding;
  std::optional<Moments> measured;
  const auto measure = [&] {
    if (!measured) {
      measured = measure_moments(
          spread_probes(series, usable_records(data::Split::train), kProbedValues,
                        std::bind_front(&Samples::slab, this)),
          [&](const Probe& probe) { return probe.read(series).to(at::kDouble) * own.rescale; });
    }
    return *measured;
  };
  if (options_.moments_are_inherited && !own.input.mean.empty() && !own.input.stddev.empty() &&
      misfit_channel(measure(), own.input) >= 0) {
    notes_.emplace_back(
        "the checkpoint's --data-mean and --data-std are far from these data, so they are measured "
        "anew");
    own.input = {};
  }
  complete_moments(own.input, series, own.input_steps, "data", measure);
  notes_.push_back(fmt::format("inputs{}: {}", own.rescale == 1 ? "" : ", on the scale 0 to 1",
                               moments_text(own.input, series.channels())));
}

void Samples::measure_targets() {
  const Series& series = targets();
  Encoding& own = options_.encoding;
  complete_moments(own.target, series, 1, "target", [&] {
    return measure_moments(spread_probes(series, usable_records(data::Split::train), kProbedValues,
                                         std::bind_front(&Samples::slab, this)),
                           [&](const Probe& probe) {
                             const auto values = probe.read(series, own.lead_time).to(at::kDouble);
                             return own.predicts_change ? values - probe.read(series) : values;
                           });
  });
  notes_.push_back(fmt::format("{}: {}", own.predicts_change ? "the targets' change" : "targets",
                               moments_text(own.target, series.channels())));
}

// It also looks at the labels of every split, so that most wrong ones are found before training.
void Samples::count_classes() {
  constexpr int64_t kMostUsualClasses = 1024;
  if (options_.threshold) {
    options_.classes = 2;
    return;
  }
  if (options_.target == Target::classes && !options_.classes) {
    const Series& series = targets();
    const Probes probes = spread_probes(series, usable_records(data::Split::train),
                                        4 * kProbedValues, std::bind_front(&Samples::slab, this));
    std::vector<bool> is_seen(2);
    options_.classes = kMostUsualClasses;
    for (const Probe& probe : probes.boxes) {
      const at::Tensor labels = as_labels(series, probe.record, probe.read(series));
      const at::Tensor numbers = labels.nan_to_num().to(at::kInt).contiguous();
      for (const int label : std::span(numbers.const_data_ptr<int>(), numbers.numel())) {
        is_seen.resize(std::max<size_t>(is_seen.size(), label + 1));
        is_seen[label] = true;
      }
    }
    const int64_t seen = std::ranges::count(is_seen, true);
    options_.classes = std::ssize(is_seen);
    notes_.push_back(fmt::format(
        "there are {} classes{}{}", *options_.classes,
        probes.is_complete ? ""
                           : " in a sample of the targets; if there are more, give --num-classes",
        2 * seen < *options_.classes
            ? fmt::format("; only {} of them occur, and --target-threshold would make a mask", seen)
            : ""));
  }
  for (const data::Split split : data::kSplits) {
    const Series& series = options_.splits[index_of(split)].targets;
    for (const Probe& probe :
         spread_probes(series, usable_records(split), kProbedValues / 8).boxes) {
      as_labels(series, probe.record, probe.read(series));
    }
  }
}

// It does not depend on the model's size, which an evaluation may change.
uint64_t Samples::fingerprint() const {
  const auto records = usable_records(data::Split::train);
  const SplitRecords& train = options_.splits[0];
  uint64_t hash = data::fingerprint_of(
      fmt::format("{} {} {}:{} {}", total_size(records), slab_axis_, slab_.begin, slab_.end,
                  options_.threshold ? fmt::format("{}", *options_.threshold) : ""));
  const auto add = [&](const Series& series, int64_t later) {
    for (const Probe& probe :
         spread_probes(series, records, kProbedValues / 32, std::bind_front(&Samples::slab, this))
             .boxes) {
      const at::Tensor values =
          probe.read(series, later).to(at::kFloat).nan_to_num(-1).contiguous();
      const std::span floats(values.const_data_ptr<float>(), values.numel());
      hash = data::scramble(hash + io::checksum(io::bytes_of(floats)));
    }
  };
  add(train.inputs, 0);
  if (options_.target != Target::itself) {
    add(train.targets, encoding().lead_time);
  }
  return hash;
}

}  // namespace vitpar::fields
