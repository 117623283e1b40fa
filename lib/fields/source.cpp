// Reads a region of a record from each variable, and lays their channels side by side.

#include "vitpar/fields/source.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "axis_letters.h"
#include "file_series.h"
#include "vitpar/core/error.h"

namespace vitpar::fields {

bool is_field_file(const std::string& path) { return stored::format_of(path) != nullptr; }

Source::Source(const SourceOptions& options) : state_(std::make_shared<State>(options)) {}

int64_t Source::records() const { return state_->records; }
std::vector<int64_t> Source::extent(int64_t record) const { return state_->part_of(record).extent; }
const std::vector<std::string>& Source::variables() const { return state_->options.variables; }
const std::vector<std::string>& Source::channel_names() const { return state_->channels; }
bool Source::holds_bytes() const { return state_->holds_bytes; }
std::vector<double> Source::latitudes() const { return state_->latitudes; }
std::vector<double> Source::times() const { return state_->times; }
std::string Source::describe() const { return state_->description; }
std::vector<std::string> Source::notes() const { return state_->notes; }
int64_t Source::bytes_read() const { return state_->bytes_read; }

std::vector<std::string> Source::channel_units() const { return state_->channel_units; }
bool Source::is_reordered() const { return paths() != state_->options.paths; }

std::vector<std::string> Source::paths() const {
  std::vector<std::string> files(state_->parts.size());
  std::ranges::transform(state_->parts, files.begin(), &stored::Part::path);
  return files;
}

std::vector<double> Source::times_like(const Source& other) const {
  std::vector<double> converted;
  if (const auto conversion =
          stored::time_conversion(state_->parts[0].time_units, other.state_->parts[0].time_units)) {
    std::ranges::transform(state_->times, std::back_inserter(converted), *conversion);
  }
  return converted;
}

double Source::time_unit_seconds() const { return state_->parts[0].time_units.seconds(); }

std::vector<std::vector<double>> Source::ends(int64_t record) const {
  return state_->part_of(record).ends;
}

std::optional<std::string> Source::grid_difference(int64_t record, const Source& other) const {
  const stored::Part& ours = state_->part_of(record);
  const stored::Part& theirs = other.state_->part_of(record);
  for (size_t side = 0; side < ours.extent.size() && ours.extent == theirs.extent; ++side) {
    const std::vector<double>& a = ours.ends[side];
    const std::vector<double>& b = theirs.ends[side];
    if (a.empty() || a.size() != b.size() || ours.extent[side] == 1) {
      continue;
    }
    const auto half = std::ssize(a) / 2;
    double length = 0;
    for (int64_t i = 0; i < half; ++i) {
      length = std::hypot(length, a[half + i] - a[i]);
    }
    // A staggered grid, which is half a cell away, counts as the same.
    const double margin = 0.75 * length / static_cast<double>(ours.extent[side] - 1);
    if (!std::ranges::equal(a, b,
                            [&](double x, double y) { return !(std::abs(x - y) > margin); })) {
      const auto course = [&](const std::vector<double>& ends) {
        return fmt::format("from ({:.6g}) to ({:.6g})",
                           fmt::join(ends.begin(), ends.begin() + half, ", "),
                           fmt::join(ends.begin() + half, ends.end(), ", "));
      };
      return fmt::format("the axis {} runs {} in {}, and {} in {}",
                         "zyx"[3 - ours.extent.size() + side], course(a), ours.path, course(b),
                         theirs.path);
    }
  }
  return {};
}

bool Source::is_constant(int64_t channel) const {
  for (const stored::Reading& reading : state_->parts[0].readings) {
    int64_t own = 1;
    for (size_t axis = 0; axis < reading.letters.size(); ++axis) {
      own *= reading.letters[axis] == 'c' ? reading.shape[axis] : 1;
    }
    channel -= own;
    if (channel < 0) {
      return reading.letters.find('t') == std::string::npos;
    }
  }
  return false;
}

std::string Source::locate(int64_t record) const {
  const stored::Part& part = state_->part_of(record);
  return part.records == 1 ? part.path
                           : fmt::format("record {} of {}", record - part.first_record, part.path);
}

at::Tensor Source::read(int64_t record, const Box& box) const {
  const stored::Part& part = state_->part_of(record);
  const auto is_within = [](Span span, int64_t side) {
    return span.begin >= 0 && span.begin <= span.end && span.end <= side;
  };
  if (!std::ranges::equal(box, part.extent, is_within)) {
    throw InputError(fmt::format("the region {} is not within {}, whose extent is {}",
                                 c10::Join(", ", box), locate(record),
                                 at::IntArrayRef(part.extent)));
  }
  stored::Sizes shape = box_sizes(box);
  const int64_t points = stored::capped_product(shape);
  shape.push_back(channels());
  if (points == 0) {
    return at::empty(shape, state_->type);
  }
  const std::shared_ptr<stored::File> file = state_->open(part.path);
  std::vector<at::Tensor> planes;  // each is [channels, points]
  for (const stored::Reading& reading : part.readings) {
    Box region;
    for (size_t axis = 0; axis < reading.letters.size(); ++axis) {
      const char letter = reading.letters[axis];
      region.push_back(letter == 't'   ? Span{record, record + 1}.shifted(-part.first_record)
                       : letter == 'c' ? Span{0, reading.shape[axis]}
                                       : box[box.size() - 1 - (letter - 'x')]);
    }
    const at::Tensor raw = at::empty(box_sizes(region), reading.type);
    file->read(reading.name, region, raw);
    state_->bytes_read += static_cast<int64_t>(raw.nbytes());
    planes.push_back(reading.decoding.apply(raw, state_->type)
                         .permute(stored::axes_in_order(reading.letters, "tczyx"))
                         .reshape({-1, points}));
  }
  // One transpose of all channels is faster than a strided copy of each.
  return (planes.size() == 1 ? planes[0] : at::cat(planes)).t().contiguous().view(shape);
}

}  // namespace vitpar::fields
