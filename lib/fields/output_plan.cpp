// Groups the predicted channels into variables, and gives each its axes and attributes.

#include "output_plan.h"

#include <ATen/ops/full.h>

#include <algorithm>
#include <cctype>
#include <limits>

namespace vitpar::fields::stored {
namespace {

// Channels that follow each other and are named alike, such as "z[500]" and "z[850]", or "0" and
// "1".
struct ChannelGroup {
  std::string name;
  std::vector<std::string> labels;  // none for a variable without an axis of channels
  Span channels;
};

std::vector<ChannelGroup> group_channels(const std::vector<std::string>& channels, bool has_names) {
  std::vector<ChannelGroup> groups;
  for (int64_t index = 0; index < std::ssize(channels); ++index) {
    const std::string& channel = channels[index];
    const size_t bracket = channel.ends_with(']') ? channel.find('[') : std::string::npos;
    ChannelGroup group{channel, {}, {index, index + 1}};
    if (!has_names || channel.find_first_not_of("0123456789") == std::string::npos) {
      group = {"", {channel}, group.channels};
    } else if (bracket != std::string::npos) {
      group.name = channel.substr(0, bracket);
      group.labels = {channel.substr(bracket + 1, channel.size() - bracket - 2)};
    }
    if (!groups.empty() && groups.back().name == group.name && !group.labels.empty() &&
        !groups.back().labels.empty()) {
      groups.back().labels.push_back(group.labels[0]);
      ++groups.back().channels.end;
    } else {
      groups.push_back(group);
    }
  }
  return groups;
}

// Both NetCDF and HDF5 take a name that starts with a letter or a digit and has no control codes.
std::string legal_name(std::string name) {
  constexpr size_t kMostBytes = 200;
  name = name.substr(0, kMostBytes);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter < ' ' || letter == 127; }, '_');
  name.erase(name.find_last_not_of(" /") + 1);
  const auto first = static_cast<unsigned char>(name[0]);
  return name.empty()                                              ? "prediction"
         : std::isalnum(first) != 0 || first == '_' || first > 127 ? name
                                                                   : "prediction_" + name;
}

// The file's own attributes, without those that tell where its values came from.
Attributes file_attributes(const Attributes& input) {
  Attributes attributes = lasting_attributes(input);
  std::erase_if(attributes, [](const auto& entry) {
    const std::string name = io::lower_case(entry.first);
    return std::ranges::any_of(
        std::initializer_list<const char*>{"title", "history", "summary", "time", "date", "creat",
                                           "uuid", "tracking_id", "doi", "file_name"},
        [&](const char* start) { return name.starts_with(start); });
  });
  attributes["source"] = {"predicted by vitpar"};
  return attributes;
}

// What holds for any quantity on the same grid.
Attributes grid_attributes(Attributes attributes) {
  static const std::set<std::string> kOfGrid{"element_size_um", "resolution", "spacing",
                                             "voxel_size",      "offset",     "origin",
                                             "direction",       "affine"};
  std::erase_if(attributes, [](const auto& entry) { return !kOfGrid.contains(entry.first); });
  return attributes;
}

// Returns the letters of a new variable: the input's, with one axis of channels or none.
std::string new_letters(std::string letters, const Format& format, const WriterOptions& options,
                        const ChannelGroup& group, bool is_labelled) {
  std::erase(letters, 't');
  const bool had_channels = letters.find('c') != std::string::npos;
  const bool is_first =
      format.has_one_grid || (had_channels ? !letters.ends_with('c') : is_labelled);
  std::erase(letters, 'c');
  if (options.holds_vectors) {
    letters.clear();
  }
  const bool is_bare =
      group.labels.empty() || (group.labels.size() == 1 && group.name.empty() &&
                               (options.holds_classes || format.has_names ||
                                (!had_channels && !options.holds_vectors && letters.size() == 2)));
  return is_bare ? letters : is_first ? 'c' + letters : letters + 'c';
}

}  // namespace

OutputPlan plan_output(FileSeries& input, const WriterOptions& options) {
  OutputPlan plan;
  OutputCoordinates coordinates(input, options, plan);
  const FileSurvey& survey = coordinates.survey();
  const Format& format = *input.format;
  plan.listing.header = survey.listing.header;
  plan.listing.attributes = file_attributes(survey.listing.attributes);
  for (const ChannelGroup& group : group_channels(options.channels, format.has_names)) {
    const auto found = std::ranges::find(survey.variables, group.name, &Variable::name);
    const bool is_known = found != survey.variables.end() && !options.holds_classes &&
                          options.holds_vectors == input.options.holds_vectors;
    const size_t index = is_known ? found - survey.variables.begin() : survey.leading();
    const Variable& source = survey.variables[index];
    const std::string& stored = survey.part.readings[index].letters;
    const bool is_whole =
        is_known && format.has_names &&
        std::ranges::equal(
            survey.channels[index],
            std::span(options.channels).subspan(group.channels.begin, group.channels.size()));

    Variable variable{.axes = coordinates.leading_axes(),
                      .type = options.holds_classes ? at::kInt : at::kFloat,
                      .attributes = is_known ? lasting_attributes(source.attributes)
                                             : grid_attributes(source.attributes)};
    std::string letters = stored;
    std::erase(letters, 't');
    if (!is_whole) {
      letters = new_letters(stored, format, options, group,
                            !source.axes.empty() && !source.axes.back().name.empty());
    }
    const std::string name = format.has_names ? legal_name(group.name) : "";
    size_t channel_axis = std::string::npos;
    for (const char letter : letters) {
      if (letter != 'c') {
        variable.axes.push_back(coordinates.copy_axis(source.axes[stored.find(letter)], {letter}));
      } else if (is_whole) {
        channel_axis = stored.find('c', channel_axis + 1);
        variable.axes.push_back(coordinates.copy_axis(source.axes[channel_axis], "channel"));
      } else {
        variable.axes.push_back(coordinates.new_axis("channel", group.labels));
      }
    }
    variable.name = coordinates.unique_name(name);
    variable.attributes["_FillValue"].numbers = at::full(
        {1}, options.holds_classes ? -1 : std::numeric_limits<double>::quiet_NaN(), variable.type);
    coordinates.attach(source, variable);
    plan.predicted.push_back(
        {plan.listing.variables.size(), coordinates.leading_letters() + letters, group.channels});
    plan.listing.variables.push_back(std::move(variable));
  }
  return plan;
}

}  // namespace vitpar::fields::stored
