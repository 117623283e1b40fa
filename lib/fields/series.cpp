// Makes a series of a source, of tensors, or of noise.

#include "vitpar/fields/series.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <cmath>
#include <memory>

#include "vitpar/core/error.h"
#include "vitpar/fields/windows.h"

namespace vitpar::fields {
namespace {

Series numbered_series(int64_t records, int64_t channels, const std::string& description) {
  Series series{.records = records, .description = description};
  for (int64_t channel = 0; channel < channels; ++channel) {
    series.channel_names.push_back(std::to_string(channel));
  }
  series.locate = [=](int64_t record) {
    return fmt::format("record {} of {}", record, description);
  };
  return series;
}

}  // namespace

Series series_of(const Source& source) {
  return {.records = source.records(),
          .channel_names = source.channel_names(),
          .description = source.describe(),
          .extent = [source](int64_t record) { return source.extent(record); },
          .read = [source](int64_t record, const Box& box) { return source.read(record, box); },
          .locate = [source](int64_t record) { return source.locate(record); },
          .holds_bytes = source.holds_bytes(),
          .latitudes = source.latitudes(),
          .times = source.times()};
}

Series series_of(std::vector<at::Tensor> records) {
  require(!records.empty(), "series_of: needs at least one record");
  for (const at::Tensor& record : records) {
    require(record.dim() > 0 && record.dim() == records[0].dim() &&
                record.size(-1) == records[0].size(-1) && record.is_cpu() &&
                (record.scalar_type() == at::kFloat || record.scalar_type() == at::kDouble),
            "series_of: the records must be fp32 or fp64 on the CPU, with the same axes and "
            "channels; got ",
            record.toString(), " ", record.sizes(), " beside ", records[0].sizes());
  }
  Series series = numbered_series(std::ssize(records), records[0].size(-1), "the fields in memory");
  const auto held = std::make_shared<const std::vector<at::Tensor>>(std::move(records));
  series.extent = [held](int64_t record) {
    return held->at(record).sizes().slice(0, held->at(record).dim() - 1).vec();
  };
  series.read = [held, extent = series.extent](int64_t record, const Box& box) {
    return part_of_box(held->at(record), whole_box(extent(record)), box);
  };
  return series;
}

// Every row of every record is a stretch of one short pool of draws.
Series mock_series(const MockOptions& options, const Random& random) {
  constexpr int64_t kStarts = 1 << 16;
  std::vector<int64_t> strides{4099, 1009, options.channels, 1};
  auto shape = options.extent;
  shape.push_back(options.channels);
  strides.erase(strides.begin(), strides.end() - std::ssize(shape));
  int64_t length = kStarts;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    length += shape[axis] * strides[axis];
  }
  const at::Tensor pool = at::empty({length}, at::kFloat);
  auto* values = pool.data_ptr<float>();
  random.normal(0, 0, length, 1, values);
  for (int64_t i = 0; i < length; ++i) {
    if (random.uniform(1, i) < options.missing) {
      values[i] = NAN;
    } else if (options.classes > 0) {
      values[i] = static_cast<float>(random.bits(2, i) % options.classes);
    }
  }
  Series series = numbered_series(options.records, options.channels, "--mock-data");
  series.extent = [extent = options.extent](int64_t /*record*/) { return extent; };
  series.read = [=, all = whole_box(options.extent)](int64_t record, const Box& box) {
    const auto start = static_cast<int64_t>(random.bits(3, record) % kStarts);
    return part_of_box(pool.as_strided(shape, strides, start), all, box);
  };
  const int64_t rows = options.extent.empty() ? 0 : options.extent.end()[-2];
  for (int64_t row = 0; row < rows; ++row) {
    series.latitudes.push_back(180 * (static_cast<double>(row) + 0.5) / static_cast<double>(rows) -
                               90);
  }
  return series;
}

}  // namespace vitpar::fields
