// Chooses the boxes that stand for a series, and measures them.

#include "probes.h"

#include <algorithm>
#include <cmath>

namespace vitpar::fields {
namespace {

// Returns the number at this place in the spans, laid end to end.
int64_t nth_of_spans(const std::vector<Span>& spans, int64_t place) {
  auto span = spans.begin();
  for (; place >= span->size(); ++span) {
    place -= span->size();
  }
  return span->begin + place;
}

// Returns the box that is `index` of `count`. They have whole rows if possible, and advance along
// the first axis.
Box probe_box(const std::vector<int64_t>& extent, int64_t points, int64_t record, int64_t index,
              int64_t count) {
  constexpr Random kRandom(0, "fields.probes");
  Box box(extent.size());
  for (size_t axis = extent.size(); axis-- > 0; points /= extent[axis]) {
    const int64_t side = std::clamp<int64_t>(points, 1, extent[axis]);
    const double draw = kRandom.uniform(record, 3 * index + axis);
    const double share =
        axis == 0 ? (static_cast<double>(index) + draw) / static_cast<double>(count) : draw;
    // A box may reach over the edge, or the points there would be drawn less often than the centre.
    const int64_t reach = side < extent[axis] ? side - 1 : 0;
    const int64_t places = extent[axis] - side + 1 + 2 * reach;
    const auto place =
        std::min(static_cast<int64_t>(share * static_cast<double>(places)), places - 1);
    box[axis] = intersect(Span{0, side}.shifted(place - reach), {0, extent[axis]});
  }
  return box;
}

}  // namespace

at::Tensor Probe::read(const Series& series, int64_t later) const {
  if (hidden.empty()) {
    return series.read(record + later, box);
  }
  const PatchGrid one_patch(box_sizes(box), box_sizes(box));
  return read_patches(series, record + later, {box, box, hidden}, one_patch, {{0, 1}});
}

Probes spread_probes(const Series& series, const std::vector<Span>& records, int64_t budget,
                     const std::function<Box(const std::vector<int64_t>&)>& hidden) {
  constexpr int64_t kFewestRecords = 16, kMostRecords = 2048, kBoxes = 256, kFewestPoints = 4096;
  const int64_t total = total_size(records);
  if (total == 0) {
    return {};
  }
  const int64_t points = std::max(budget / series.channels(), kFewestPoints);
  const int64_t fitting = points / product(series.extent(nth_of_spans(records, 0)));
  const int64_t taken = std::min(total, std::clamp(fitting, kFewestRecords, kMostRecords));
  Probes probes{.is_complete = taken == total};
  for (int64_t index = 0; index < taken; ++index) {
    // A fixed step could fall in with the seasons, or with the hours of a day.
    const Span stretch = split(total, taken, index);
    const auto offset = Random(0, "fields.records").bits(index, 0) % stretch.size();
    const int64_t record = nth_of_spans(records, stretch.begin + static_cast<int64_t>(offset));
    const auto extent = series.extent(record);
    const Box left_out = hidden ? hidden(extent) : Box();
    if (product(extent) <= points / taken) {
      probes.boxes.push_back({record, whole_box(extent), left_out});
      continue;
    }
    probes.is_complete = false;
    const int64_t count = ceil_div(kBoxes, taken);
    for (int64_t box = 0; box < count; ++box) {
      probes.boxes.push_back(
          {record, probe_box(extent, points / taken / count, record, box, count), left_out});
    }
  }
  return probes;
}

// The sums are of the distances from a channel's first value, so that a large mean costs no digits.
Moments measure_moments(const Probes& probes, const std::function<at::Tensor(const Probe&)>& read) {
  struct Sums {
    double first = 0, count = 0, sum = 0, squares = 0;
  };
  std::vector<Sums> channels;
  for (const Probe& probe : probes.boxes) {
    const at::Tensor values = read(probe).to(at::kDouble).contiguous();
    channels.resize(values.size(-1));
    const auto* value = values.const_data_ptr<double>();
    for (const double* end = value + values.numel(); value != end;) {
      for (Sums& sums : channels) {
        if (const double x = *value++; !std::isnan(x)) {
          sums.first = sums.count == 0 ? x : sums.first;
          sums.count += 1;
          sums.sum += x - sums.first;
          sums.squares += (x - sums.first) * (x - sums.first);
        }
      }
    }
  }
  Moments moments;
  for (const Sums& sums : channels) {
    const double shift = sums.count > 0 ? sums.sum / sums.count : NAN;
    moments.mean.push_back(sums.first + shift);
    moments.stddev.push_back(std::sqrt(std::max(sums.squares / sums.count - shift * shift, 0.0)));
  }
  return moments;
}

int64_t misfit_channel(const Moments& measured, const Moments& assumed) {
  constexpr double kFar = 8;
  for (size_t channel = 0; channel < measured.mean.size(); ++channel) {
    const double unit = of_channel(assumed.stddev, channel), spread = measured.stddev[channel];
    const double distance = measured.mean[channel] - of_channel(assumed.mean, channel);
    if (std::hypot(distance, spread) > kFar * unit || (spread > 0 && spread * kFar * kFar < unit)) {
      return static_cast<int64_t>(channel);
    }
  }
  return -1;
}

}  // namespace vitpar::fields
