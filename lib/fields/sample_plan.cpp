// Checks the series of some samples, and decides which records and windows each split has.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <tuple>

#include "probes.h"
#include "time_units.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"
#include "vitpar/fields/samples.h"

namespace vitpar::fields {
namespace {

// Returns the axis, counted from the last, and the indices.
std::pair<int64_t, Span> parse_slab(const std::string& text) {
  const auto number = [&](size_t begin, size_t end) {
    int64_t value = -1;
    const char* last = text.data() + end;
    return std::from_chars(text.data() + begin, last, value).ptr == last ? value : -1;
  };
  const size_t colon = text.find(':');
  const bool has_form =
      colon != std::string::npos && colon > 2 && text[0] >= 'x' && text[0] <= 'z' && text[1] == '=';
  const Span span = has_form ? Span{number(2, colon), number(colon + 1, text.size())} : Span();
  require(span.begin >= 0 && !span.empty(), "--held-out ", text,
          " is not AXIS=BEGIN:END, with the axis z, y or x and 0 <= BEGIN < END, such as y=96:128");
  return {text[0] - 'x', span};
}

std::string sides_text(const std::vector<int64_t>& extent) {
  return fmt::format("{}", fmt::join(extent, " x "));
}

}  // namespace

const SplitRecords& Samples::first_split() const {
  const auto* found = std::ranges::find_if(
      options_.splits, [](const SplitRecords& part) { return !part.records.empty(); });
  require(found != options_.splits.end(), "the data have no records");
  return *found;
}

void Samples::check_series() const {
  const size_t axes = inputs().extent(0).size();
  require(axes == 2 || axes == 3, inputs().description, " holds no fields of 2 or 3 axes");
  for (const auto& [own, wanted, records] : options_.splits) {
    if (records.empty()) {
      continue;
    }
    require(own.channels() == inputs().channels() && own.extent(0).size() == axes &&
                own.holds_bytes == inputs().holds_bytes,
            own.description, " and ", inputs().description,
            " differ in their axes or channels, or only one holds unsigned bytes");
    require(!options_.latitude_weights || !own.latitudes.empty(),
            "--latitude-weights needs a coordinate of latitudes along y, and ", own.description,
            " has none");
    if (options_.target == Target::itself) {
      continue;
    }
    require(wanted.records == own.records, own.description, " has ", own.records, " records, but ",
            wanted.description, " has ", wanted.records,
            "; each input needs one target. --data-axes and --target-axes say which axis has the "
            "records, as zyxc and c do for a volume and a vector in each file");
    require(wanted.channels() == targets().channels(), wanted.description, " has ",
            wanted.channels(), " channels, but ", targets().description, " has ",
            targets().channels());
    require(options_.target != Target::classes || wanted.channels() == 1, wanted.description,
            " has ", wanted.channels(), " channels, where one class number for a pixel is needed");
    // A coordinate that runs the other way would turn each target upside down.
    require(
        own.latitudes.size() < 2 || wanted.latitudes.size() < 2 ||
            (own.latitudes[0] < own.latitudes[1]) == (wanted.latitudes[0] < wanted.latitudes[1]),
        "the latitudes of ", own.description, " and ", wanted.description,
        " run in opposite directions");
  }
}

Box Samples::slab(const std::vector<int64_t>& extent) const {
  if (slab_.empty()) {
    return {};
  }
  Box box = whole_box(extent);
  box.end()[-1 - slab_axis_] = slab_;
  return box;
}

std::vector<Span> Samples::usable_records(data::Split split) const {
  std::vector<Span> records;
  for (const Run& run : runs_[index_of(split)]) {
    records.push_back(run.records);
  }
  return records;
}

void Samples::find_runs(data::Split split) {
  const auto& [own, wanted, records] = options_.splits[index_of(split)];
  const int64_t lead = encoding().lead_time, earlier = encoding().input_steps - 1;
  const bool trains = split == data::Split::train;
  const auto gaps = lead > 0 ? stored::records_after_gaps(own.times) : std::vector<int64_t>();
  const int64_t most = trains ? options_.max_train_records.value_or(INT64_MAX) : INT64_MAX;
  auto& runs = runs_[index_of(split)];
  int64_t taken = 0, across_gaps = 0;
  for (int64_t record = std::max(records.begin, (trains ? records.begin : 0) + earlier);
       record < records.end - lead && taken < most; ++record) {
    if (const auto gap = std::ranges::upper_bound(gaps, record - earlier);
        gap != gaps.end() && *gap <= record + lead) {
      ++across_gaps;
      continue;
    }
    const auto extent = own.extent(record);
    const auto require_extent = [&](const Series& series, int64_t other) {
      if (series.extent(other) != extent) {
        throw InputError(fmt::format(
            "{} is {}, but {}, which goes with it, is {}. The first is in {}, and the second in {}",
            own.locate(record), sides_text(extent), series.locate(other),
            sides_text(series.extent(other)), own.description, series.description));
      }
    };
    for (int64_t step = record - earlier; step < record; ++step) {
      require_extent(own, step);
    }
    if (has_dense_targets() && options_.target != Target::itself) {
      require_extent(wanted, record + lead);
    }
    if (runs.empty() || runs.back().records.end != record || runs.back().extent != extent) {
      const int64_t side = slab_axis_ < std::ssize(extent) ? extent.end()[-1 - slab_axis_] : 0;
      require(slab_.end <= side && slab_.size() < side, "--held-out ",
              options_.held_out.value_or(""), " must be a part of ", own.locate(record),
              ", which is ", sides_text(extent), extent.size() == 3 ? " (z, y, x)" : " (y, x)");
      runs.push_back({{record, record}, extent});
    }
    ++runs.back().records.end;
    ++taken;
  }
  if (across_gaps > 0) {
    notes_.push_back(fmt::format(
        "the time steps are uneven, first before {}; {} {} forecasts that span a gap are left out",
        own.locate(gaps[0]), across_gaps, data::name_of(part_of(split))));
  }
  require(records.empty() || taken > 0, "the ", records.size(), " ", data::name_of(part_of(split)),
          " time steps of ", own.description, " hold no forecast with --input-steps ", earlier + 1,
          " and --lead-time ", lead, across_gaps > 0 ? " at even steps" : "",
          "; give that split more steps");
  if (taken > 0) {
    notes_.push_back(fmt::format("{} has {} {}{}, starting with {}", data::name_of(part_of(split)),
                                 taken, lead > 0 ? "forecast" : "record", taken == 1 ? "" : "s",
                                 own.locate(runs[0].records.begin)));
  }
}

void Samples::choose_windows() {
  const auto& first = *std::ranges::find_if(runs_, [](auto& runs) { return !runs.empty(); });
  std::vector<int64_t> size = first[0].extent;
  for (const Run& run : first) {
    std::ranges::transform(size, run.extent, size.begin(), std::ranges::min);
  }
  require(!options_.depth || size.size() == 3, "--img-d ", options_.depth.value_or(0),
          " is for volumes, and ", inputs().description,
          " holds fields of 2 axes; --data-axes can name an axis z");
  const std::array given{options_.width, options_.height, options_.depth};
  for (size_t axis = 0; axis < size.size(); ++axis) {
    size.rbegin()[axis] = given[axis].value_or(size.rbegin()[axis]);
  }
  grid_ = PatchGrid(size, options_.patch);
  bool is_cropped = false;
  for (const data::Split split : data::kSplits) {
    int64_t items = 0;
    for (Run& run : runs_[index_of(split)]) {
      run.tiling.emplace(run.extent, size, 0,
                         split == data::Split::train ? Box() : slab(run.extent));
      run.first_item = items;
      items += run.records.size() * run.tiling->count();
      is_cropped = is_cropped || run.tiling->count() > 1;
    }
  }
  notes_.push_back(fmt::format(
      "the model sees {} with {} channel{}{}", sides_text(size), input_channels(),
      input_channels() == 1 ? "" : "s",
      is_cropped ? "; larger fields are cropped at random in training, and tiled in evaluation"
                 : ""));
}

Samples::Samples(SampleOptions options) : options_(std::move(options)) {
  auto& [train, valid, test] = options_.splits;
  if (options_.held_out) {
    require(has_dense_targets() && encoding().lead_time == 0,
            "--held-out needs a target for each pixel, and no forecast");
    require(valid.records.empty() && test.records.empty(),
            "--held-out is for data with a train part only, and these have a held-out part too");
    std::tie(slab_axis_, slab_) = parse_slab(*options_.held_out);
    valid = train;
    notes_.push_back(fmt::format("training never sees {}, and evaluation scores only that slab",
                                 *options_.held_out));
  }
  valid_is_test_ = valid.records.empty() && !test.records.empty();
  if (valid_is_test_) {
    std::swap(valid, test);
  }
  check_series();
  for (const data::Split split : data::kSplits) {
    find_runs(split);
    if (const SplitRecords& part = options_.splits[index_of(split)];
        options_.latitude_weights && !part.records.empty()) {
      weights_[index_of(split)] = latitude_weights_of(part.inputs);
    }
  }
  choose_windows();
  measure_inputs();
  if (options_.target == Target::field || options_.target == Target::vector) {
    measure_targets();
  } else if (options_.target != Target::itself) {
    count_classes();
  }
}

int64_t Samples::size(data::Split split) const {
  const auto& runs = runs_[index_of(split)];
  return runs.empty()
             ? 0
             : runs.back().first_item + runs.back().records.size() * runs.back().tiling->count();
}

data::Split Samples::part_of(data::Split split) const {
  return split == data::Split::valid && valid_is_test_ ? data::Split::test : split;
}

int64_t Samples::item_of(data::Split split, int64_t sample) const {
  return data::SampleOrder(size(split), options_.seed, split)(sample);
}

SamplePlace Samples::place(data::Split split, int64_t sample) const {
  const int64_t item = item_of(split, sample);
  const Run& run = *--std::ranges::upper_bound(runs_[index_of(split)], item, {}, &Run::first_item);
  const int64_t within = item - run.first_item, windows = run.tiling->count();
  return {
      run.records.begin + within / windows,
      split == data::Split::train
          ? draw_crop(run.extent, {grid_.extent, slab(run.extent), options_.flips, options_.shifts},
                      Random(options_.seed, "fields.crop"), sample)
          : (*run.tiling)[within % windows]};
}

std::string Samples::locate(data::Split split, int64_t sample) const {
  const auto [record, window] = place(split, sample);
  std::string text = options_.splits[index_of(split)].inputs.locate(record);
  for (size_t axis = 0; axis < window.box.size(); ++axis) {
    text += fmt::format(", {}={}:{}{}", "zyx"[3 - window.box.size() + axis], window.box[axis].begin,
                        window.box[axis].end, window.flips[axis] ? " flipped" : "");
  }
  return text;
}

}  // namespace vitpar::fields
