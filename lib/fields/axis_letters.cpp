// Infers the meaning of axes from CF's attributes and from names, and checks what the user gives.

#include "axis_letters.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "time_units.h"
#include "vitpar/core/error.h"

namespace vitpar::fields::stored {
namespace {

constexpr char kUnknownAxis = '?';

bool is_listed(const std::string& word, std::string_view list) {
  return !word.empty() && list.find(" " + word + " ") != std::string_view::npos;
}

char letter_of_name(const std::string& axis, bool is_picture) {
  static const std::map<char, std::string_view> kNames{
      {'t',
       " t time times timestamp valid_time time_counter date datetime sample samples record "
       "records n "
       "batch frame frames case image index idx "},
      {'c',
       " c channel channels band bands variable variables var feature features component "
       "level levels lev plev pressure pressure_level isobaricinhpa bottom_top depth deptht "
       "height altitude layer member number realization "},
      {'z', " z nz "},
      {'y', " y ny lat lats latitude rlat nlat yc south_north row rows northing "},
      {'x', " x nx lon lons longitude rlon nlon xc west_east col cols column columns easting "}};
  const std::string name = io::lower_case(axis);
  if (is_picture && is_listed(name, " depth height width ")) {
    return name == "depth" ? 'z' : name == "height" ? 'y' : 'x';
  }
  const auto found =
      std::ranges::find_if(kNames, [&](auto& entry) { return is_listed(name, entry.second); });
  return found == kNames.end() ? kUnknownAxis : found->first;
}

// Levels are channels, as in weather models, unless their axis is called z.
char letter_of_coordinate(const Variable& coordinate, char by_name) {
  const std::string axis = io::lower_case(coordinate.text("axis"));
  const std::string units = io::lower_case(coordinate.text("units"));
  const std::string standard = coordinate.text("standard_name");
  if (axis == "t" || standard == "time" || TimeUnits{units}.has_origin()) {
    return 't';
  }
  if (axis == "y" || standard == "projection_y_coordinate" || holds_latitudes(coordinate)) {
    return 'y';
  }
  if (axis == "x" || is_listed(standard, " longitude grid_longitude projection_x_coordinate ") ||
      is_listed(units, " degrees_east degree_east degrees_e degree_e degreese degreee ")) {
    return 'x';
  }
  if (axis == "z" || !coordinate.text("positive").empty() ||
      is_listed(units, " pa hpa mb mbar millibar millibars ")) {
    return by_name == 'z' ? 'z' : 'c';
  }
  return by_name == kUnknownAxis ? letter_of_name(base_name(coordinate.name), false) : by_name;
}

bool contains(const std::string& letters, char letter) {
  return letters.find(letter) != std::string::npos;
}

// Returns why the letters cannot be read, or nothing.
std::string fault_of(const std::string& letters, bool holds_vectors) {
  if (letters.find_first_not_of(holds_vectors ? "tc" : "tczyx") != std::string::npos) {
    return holds_vectors ? "vectors have the letters t and c only"
                         : "the letters are t, c, z, y and x";
  }
  if (std::ranges::any_of(std::string_view("tzyx"),
                          [&](char letter) { return std::ranges::count(letters, letter) > 1; })) {
    return "only c may be repeated";
  }
  return holds_vectors || (contains(letters, 'y') && contains(letters, 'x'))
             ? ""
             : "a field needs both y and x";
}

// Records first and channels last. A last axis that is as long as a side may well be one.
std::string usual_letters(const Sizes& shape) {
  constexpr int64_t kFewChannels = 16;
  if (shape.size() == 2 || shape.size() == 3) {
    return shape.size() == 2 ? "yx" : "tyx";
  }
  if (shape.size() != 4 && shape.size() != 5) {
    return "?";
  }
  const int64_t side = *std::min_element(shape.begin() + 1, shape.end() - 1);
  return shape.back() > kFewChannels && shape.back() >= side ? "?"
         : shape.size() == 4                                 ? "tyxc"
                                                             : "tzyxc";
}

std::string inferred_letters(const Listing& listing, const Variable& variable, bool holds_vectors) {
  const std::vector<Axis>& axes = variable.axes;
  const bool is_picture =
      std::ranges::any_of(axes, [](auto& axis) { return io::lower_case(axis.name) == "width"; });
  std::string letters;
  for (const Axis& axis : axes) {
    const char by_name = letter_of_name(axis.name, is_picture);
    const Variable* coordinate = listing.coordinate(axis);
    letters += coordinate != nullptr ? letter_of_coordinate(*coordinate, by_name) : by_name;
  }
  const std::string known = letters;
  const auto unknown = [&] { return std::ranges::count(letters, kUnknownAxis); };
  const bool has_plane = contains(letters, 'y') && contains(letters, 'x');
  if (letters.starts_with(kUnknownAxis) && !contains(letters, 't') &&
      (holds_vectors ? letters.size() <= 2 : has_plane && axes[0].is_unlimited)) {
    letters[0] = 't';
  }
  if (holds_vectors || has_plane) {
    // An axis of one is harmless as a channel. So is any other, once the records are known.
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const bool is_spare =
          letters[axis] == kUnknownAxis || (holds_vectors && letters[axis] != 't');
      const bool is_channel =
          axes[axis].size == 1 || (letters[axis] == kUnknownAxis && contains(letters, 't') &&
                                   (!holds_vectors || letters.size() == 2));
      letters[axis] = is_spare && is_channel ? 'c' : letters[axis];
    }
  } else if (unknown() == 2 && contains(letters, 't') &&
             letters.find_first_of("yx") == std::string::npos) {
    letters[letters.find(kUnknownAxis)] = 'y';
    letters[letters.find(kUnknownAxis)] = 'x';
  } else if (const std::string usual = usual_letters(variable.shape());
             std::ranges::equal(known, usual, [](char is, char would_be) {
               return is == kUnknownAxis || is == would_be;
             })) {
    letters = usual;
  }
  return letters;
}

// A variable with fewer axes than were given shares named axes with one that has them all, or else
// lacks the channels, and then also the records.
std::string fewer_letters(const Variable& variable, const Variable& full, std::string given) {
  std::string letters;
  for (const Axis& axis : variable.axes) {
    const auto same = std::ranges::find(full.axes, axis.name, &Axis::name);
    if (!axis.name.empty() && same != full.axes.end()) {
      letters += given[same - full.axes.begin()];
    }
  }
  if (letters.size() == variable.axes.size()) {
    return letters;
  }
  for (const char letter : {'c', 't'}) {
    if (given.size() > variable.axes.size()) {
      std::erase(given, letter);
    }
  }
  return given;
}

}  // namespace

bool holds_latitudes(const Variable& coordinate) {
  return is_listed(coordinate.text("standard_name"), " latitude grid_latitude ") ||
         is_listed(io::lower_case(base_name(coordinate.name)), " lat lats latitude ") ||
         is_listed(io::lower_case(coordinate.text("units")),
                   " degrees_north degree_north degrees_n degree_n degreesn degreen ");
}

Sizes axes_in_order(const std::string& letters, std::string_view order) {
  Sizes axes;
  for (const char letter : order) {
    for (int64_t axis = 0; axis < std::ssize(letters); ++axis) {
      if (letters[axis] == letter) {
        axes.push_back(axis);
      }
    }
  }
  return axes;
}

std::vector<std::string> axis_letters(const std::string& path, const Listing& listing,
                                      const std::vector<Variable>& variables,
                                      const SourceOptions& options) {
  const Variable& full =
      *std::ranges::max_element(variables, {}, [](auto& variable) { return variable.axes.size(); });
  const std::string given = io::lower_case(options.axes.value_or(""));
  std::vector<std::string> all;
  for (const Variable& variable : variables) {
    const size_t rank = variable.axes.size();
    const std::string holder = fmt::format("{} ({})", path, variable.describe());
    require(options.holds_vectors || rank >= 2, holder, " is no field, which has at least 2 axes");
    if (options.axes) {
      const std::string letters = rank == full.axes.size() || given.size() != full.axes.size()
                                      ? given
                                      : fewer_letters(variable, full, given);
      const std::string fault = letters.size() != rank ? fmt::format("it needs {} letters", rank)
                                                       : fault_of(letters, options.holds_vectors);
      require(fault.empty() || given.size() != full.axes.size(), options.axes_flag, " ", given,
              " does not suit ", holder, ": ", fault);
      require(given.size() == full.axes.size(), options.axes_flag, " ", given, " has ",
              given.size(), " letters, and ", path, " (", full.describe(), ") has ",
              full.axes.size(), " axes");
      all.push_back(letters);
      continue;
    }
    all.push_back(inferred_letters(listing, variable, options.holds_vectors));
    require(fault_of(all.back(), options.holds_vectors).empty(), "the axes of ", holder,
            options.holds_vectors
                ? " are not plainly those of a vector for each sample; if they are, give "
                : " are ambiguous; give ",
            options.axes_flag, " with a letter for each: t for time or samples, c for channels",
            options.holds_vectors ? "" : ", and z, y and x",
            options.holds_vectors || rank > 5 || rank < 3 ? ""
            : rank == 3                                   ? ", such as tyx, cyx or zyx"
            : rank == 4                                   ? ", such as tcyx, tyxc or tzyx"
                                                          : ", such as tczyx or tzyxc");
  }
  return all;
}

}  // namespace vitpar::fields::stored
