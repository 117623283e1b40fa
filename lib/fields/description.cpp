// Lists a file's variables, and measures the channels of a series.

#include "description.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "probes.h"
#include "stored.h"

namespace vitpar::fields {

std::string describe_variables(const std::string& path) {
  const stored::Format& format = stored::readable_format(path);
  const io::MappedFile regular(path);  // says why a path is no readable file
  std::string text = fmt::format("{}: {}\n", path, format.name);
  for (const stored::Variable& variable : format.open(path, 0)->list().variables) {
    const std::string units = variable.text("units");
    text += fmt::format("{:<12}{}{}\n", variable.is_coordinate ? "coordinate" : "variable",
                        variable.describe(), units.empty() ? "" : ", in " + units);
  }
  return text;
}

bool has_named_variables(const std::string& path) {
  return stored::readable_format(path).has_names;
}

std::string describe_series(const Series& series) {
  const Probes probes = spread_probes(series, {{0, series.records}}, kProbedValues);
  const Moments values =
      measure_moments(probes, [&](const Probe& probe) { return probe.read(series); });
  const Moments gaps =
      measure_moments(probes, [&](const Probe& probe) { return probe.read(series).isnan(); });
  std::string text = fmt::format("records     {}, the first of {}{}\n", series.records,
                                 fmt::join(series.extent(0), " x "),
                                 probes.is_complete ? "" : "; the figures below are of a sample");
  for (size_t channel = 0; channel < values.mean.size(); ++channel) {
    text += fmt::format("channel     {}: mean {:.6g}, deviation {:.6g}, {:.3g}% missing\n",
                        series.channel_names[channel], values.mean[channel], values.stddev[channel],
                        std::abs(100 * gaps.mean[channel]));
  }
  return text;
}

}  // namespace vitpar::fields
