// Takes the traits of a source, keeps them as JSON, and compares other files with them.

#include "traits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/json_fields.h"
#include "time_units.h"
#include "vitpar/core/error.h"

namespace vitpar::fields {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SideTraits, direction, least_spacing, most_spacing, ends)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traits, channels, units, sides, time_step, unit_seconds)

namespace {

SideTraits side_of(const Source& source, int64_t record, size_t side) {
  const std::vector<double> ends = source.ends(record)[side];
  const size_t half = ends.size() / 2;
  SideTraits traits;
  double length = 0;
  for (size_t i = 0; i < half; ++i) {
    length = std::hypot(length, ends[half + i] - ends[i]);
  }
  if (!std::isnormal(length)) {
    return traits;
  }
  for (size_t i = 0; i < half; ++i) {
    traits.direction.push_back((ends[half + i] - ends[i]) / length);
  }
  traits.least_spacing = length / static_cast<double>(source.extent(record)[side] - 1);
  traits.most_spacing = traits.least_spacing;
  traits.ends = half == 1 ? ends : std::vector<double>();
  return traits;
}

bool are_comparable(const SideTraits& a, const SideTraits& b) {
  return !a.direction.empty() && a.direction.size() == b.direction.size();
}

// An oblique scan is turned by less than 45 degrees.
bool is_turned(const SideTraits& a, const SideTraits& b) {
  return are_comparable(a, b) &&
         std::inner_product(a.direction.begin(), a.direction.end(), b.direction.begin(), 0.0) < 0.7;
}

// NIfTI's space has the axes right, anterior and superior.
std::string course_of(const SideTraits& side) {
  const std::vector<double>& way = side.direction;
  if (way.size() != 3) {
    return way[0] > 0 ? "ascends" : "descends";
  }
  const auto most = std::ranges::max_element(way, {}, [](double x) { return std::abs(x); });
  return fmt::format("points to {}", (*most > 0 ? "RAS" : "LPI")[most - way.begin()]);
}

char side_letter(size_t side, size_t sides) { return "zyx"[3 - sides + side]; }

void compare_channels(const Traits& trained, const Source& source, Departures& found) {
  const std::vector<std::string>& names = source.channel_names();
  const std::vector<std::string> units = source.channel_units();
  if (source.variables().empty() || names.size() != trained.channels.size()) {
    return;
  }
  if (std::string fault = misplaced_channel(trained, source); !fault.empty()) {
    found.faults.push_back(std::move(fault));
    return;
  }
  std::vector<std::string> changes;
  for (size_t channel = 0; channel < names.size(); ++channel) {
    const std::string &name = names[channel], &wanted = trained.channels[channel];
    if (name != wanted) {
      changes.push_back(fmt::format("{} in place of {}", name, wanted));
    }
    if (const std::string& unit = trained.units[channel];
        !unit.empty() && !units[channel].empty() && unit != units[channel]) {
      changes.push_back(fmt::format("{} in '{}' and not '{}'", name, units[channel], unit));
    }
  }
  constexpr size_t kMostShown = 6;
  if (changes.size() > kMostShown) {
    changes[kMostShown] = fmt::format("and {} more", changes.size() - kMostShown);
    changes.resize(kMostShown + 1);
  }
  if (!changes.empty()) {
    found.doubts.push_back(fmt::format("unlike the train data, {} has {}", source.paths()[0],
                                       fmt::join(changes, ", ")));
  }
}

void compare_side(const Traits& trained, const Source& source, size_t side, Departures& found) {
  constexpr double kSpacingRatio = 1.25;
  const SideTraits& wanted = trained.sides[side];
  std::string doubt;
  for (int64_t record = 0; record < source.records(); ++record) {
    const SideTraits own = side_of(source, record, side);
    if (!are_comparable(own, wanted)) {
      continue;
    }
    const auto axis = [&] {
      return fmt::format("the axis {} of {}", side_letter(side, trained.sides.size()),
                         source.locate(record));
    };
    if (is_turned(own, wanted)) {
      found.faults.push_back(fmt::format("{} {}, and that of the train data {}; store it that way",
                                         axis(), course_of(own), course_of(wanted)));
      return;
    }
    if (!doubt.empty()) {
      continue;
    }
    const double spacing = own.least_spacing;
    const double nearest = std::min(std::max(spacing, wanted.least_spacing), wanted.most_spacing);
    if (std::max(spacing / nearest, nearest / spacing) > kSpacingRatio) {
      doubt = fmt::format("{} has a spacing of {:.4g}, and the train data had {:.4g}", axis(),
                          spacing, nearest);
    } else if (own.ends.size() == 2 && wanted.ends.size() == 2 &&
               std::abs(own.ends[0] - wanted.ends[0]) > 0.75 * spacing) {
      doubt =
          fmt::format("{} runs from {:.6g} to {:.6g}, and in the train data from {:.6g} to {:.6g}",
                      axis(), own.ends[0], own.ends[1], wanted.ends[0], wanted.ends[1]);
    }
  }
  if (!doubt.empty()) {
    found.doubts.push_back(doubt);
  }
}

}  // namespace

double Traits::time_step_in(const Source& source) const {
  const double own = source.time_unit_seconds();
  return own == unit_seconds ? time_step : own > 0 ? time_step * unit_seconds / own : 0;
}

Traits traits_of(const Source& source, std::vector<std::string>& notes) {
  Traits traits{.time_step = stored::usual_step(source.times()),
                .unit_seconds = source.time_unit_seconds()};
  if (!source.variables().empty()) {
    traits.channels = source.channel_names();
    traits.units = source.channel_units();
  }
  const size_t sides = source.extent(0).size();
  for (size_t side = 0; side < sides; ++side) {
    SideTraits all = side_of(source, 0, side);
    for (int64_t record = 1; record < source.records() && !all.direction.empty(); ++record) {
      const SideTraits one = side_of(source, record, side);
      if (is_turned(all, one)) {
        notes.push_back(fmt::format(
            "warning: the axis {} {} in {}, and {} in {}; the model sees each as it is stored",
            side_letter(side, sides), course_of(all), source.locate(0), course_of(one),
            source.locate(record)));
        all = {};
      } else if (are_comparable(all, one)) {
        all.least_spacing = std::min(all.least_spacing, one.least_spacing);
        all.most_spacing = std::max(all.most_spacing, one.most_spacing);
        all.ends.resize(all.ends == one.ends ? all.ends.size() : 0);
      }
    }
    traits.sides.push_back(all);
  }
  return traits;
}

std::string traits_text(const Traits& traits) {
  return io::dump_json(nlohmann::json(traits), 1) + "\n";
}

Traits parse_traits(const std::string& text) {
  try {
    auto traits = nlohmann::json::parse(text).get<Traits>();
    traits.units.resize(traits.channels.size());
    return traits;
  } catch (const nlohmann::json::exception& cause) {
    throw InputError(
        fmt::format("the checkpoint's record of its train data is damaged: {}", cause.what()));
  }
}

void require_same_directions(const Source& inputs, const Source& targets, int64_t record) {
  const size_t sides = inputs.extent(record).size();
  for (size_t side = 0; side < sides && sides == targets.extent(record).size(); ++side) {
    const SideTraits own = side_of(inputs, record, side), wanted = side_of(targets, record, side);
    if (is_turned(own, wanted)) {
      throw InputError(fmt::format(
          "the axis {} {} in {}, and {} in its target {}; store both in one orientation",
          side_letter(side, sides), course_of(own), inputs.locate(record), course_of(wanted),
          targets.locate(record)));
    }
  }
}

std::string misplaced_channel(const Traits& trained, const Source& source) {
  const std::vector<std::string>& names = source.channel_names();
  const bool have_names = !source.variables().empty() && names.size() == trained.channels.size();
  for (size_t channel = 0; have_names && channel < names.size(); ++channel) {
    const std::string &name = names[channel], &wanted = trained.channels[channel];
    if (name != wanted && std::ranges::count(trained.channels, name) > 0) {
      return fmt::format(
          "channel {} of {} is {}, where the model has {}; put the --variables and their levels in "
          "the order of training",
          channel, source.describe(), name, wanted);
    }
  }
  return "";
}

Departures departures_from(const Traits& trained, const Source& source) {
  Departures found;
  compare_channels(trained, source, found);
  const size_t sides = source.extent(0).size();
  for (size_t side = 0; side < sides && sides == trained.sides.size(); ++side) {
    compare_side(trained, source, side, found);
  }
  const double wanted = trained.time_step_in(source), own = stored::usual_step(source.times());
  if (wanted > 0 && own > 0 && !stored::is_usual_step(own, wanted)) {
    found.time_step = fmt::format("the records of {} are {:.4g} of the model's time steps apart",
                                  source.describe(), own / wanted);
  }
  return found;
}

}  // namespace vitpar::fields
