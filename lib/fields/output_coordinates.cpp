// Copies an input's coordinates for a file of predictions, and gives a forecast its valid times.

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "output_plan.h"
#include "probes.h"

namespace vitpar::fields::stored {
namespace {

// Drops what names other variables, and what a library keeps for itself under a name like _Name.
void drop_references(Attributes& attributes) {
  std::erase_if(attributes, [](const auto& entry) {
    static const std::set<std::string> kReferences{
        "bounds",        "climatology",   "coordinates",         "grid_mapping",
        "formula_terms", "cell_measures", "ancillary_variables", "NAME"};
    const std::string& name = entry.first;
    return kReferences.contains(name) ||
           (name.starts_with('_') && name != "_FillValue" && name != "_Unsigned");
  });
}

}  // namespace

Attributes lasting_attributes(Attributes attributes) {
  drop_references(attributes);
  for (const char* name :
       {"_FillValue", "_Unsigned", "missing_value", "scale_factor", "add_offset", "valid_min",
        "valid_max", "valid_range", "unpacked_valid_range", "actual_range", "flag_values",
        "flag_masks", "flag_meanings", "least_significant_digit"}) {
    attributes.erase(name);
  }
  return attributes;
}

OutputCoordinates::OutputCoordinates(FileSeries& input, const WriterOptions& options,
                                     OutputPlan& plan)
    : input_(input),
      options_(options),
      plan_(plan),
      part_(input.part_of(options.records.begin)),
      file_(input.open(part_.path)),
      survey_(part_.path, *file_, input.options) {
  add_records();
}

std::string OutputCoordinates::unique_name(std::string wanted) {
  while (!names_.insert(wanted).second) {
    wanted += '_';
  }
  return wanted;
}

void OutputCoordinates::add(Variable variable, const at::Tensor& values) {
  if (!input_.format->has_names) {
    return;
  }
  if (values.defined()) {
    variable.type = values.scalar_type();
    plan_.coordinates[variable.name] = values.reshape(variable.shape()).contiguous();
  }
  plan_.listing.variables.push_back(std::move(variable));
}

void OutputCoordinates::add_records() {
  const size_t index = part_.readings[survey_.leading()].letters.find('t');
  if (index != std::string::npos) {
    record_axis_ = survey_.variables[survey_.leading()].axes[index];
  }
  const Span records = options_.records;
  const Variable* source =
      input_.times.empty() ? nullptr : survey_.listing.find(part_.time_variable);
  const std::string time_name = source == nullptr ? "" : base_name(source->name);
  Axis axis{record_axis_ ? record_axis_->name : "", records.size()};
  // The time is the axis's own coordinate, unless the input has it beside another name.
  const bool is_own = source != nullptr && (axis.name.empty() || axis.name == time_name ||
                                            record_axis_->coordinate == source->name);
  axis.name = is_own ? time_name : axis.name.empty() ? "sample" : axis.name;
  // With several leads, the axis holds the forecasts' starts.
  axis.name =
      unique_name(options_.leads.size() > 1 && axis.name == "valid_time" ? "time" : axis.name);
  axis.coordinate = is_own ? axis.name : "";
  if (record_axis_ || records.size() > 1) {
    leading_ = {axis};
    leading_letters_ = "t";
  }
  // Other coordinates along the records hold only if these stay what they were.
  if (record_axis_ && options_.leads.empty() && records.end <= part_.first_record + part_.records) {
    const Variable* labels = survey_.listing.coordinate(*record_axis_);
    if (labels != nullptr && labels != source && !is_own) {
      leading_[0].coordinate = copies_[labels->name] = axis.name;
      copy(*labels, leading_);
    }
    axes_[record_axis_->name] = leading_[0];
  }
  if (options_.leads.size() > 1) {
    const std::string name = unique_name("step");
    leading_.push_back({name, std::ssize(options_.leads), name});
    leading_letters_ += 's';
    add({.name = name,
         .axes = {leading_.back()},
         .attributes = {{"long_name", {"time steps after the start of the forecast"}}}},
        at::tensor(options_.leads));
  }
  if (source == nullptr) {
    return;
  }
  Variable time{.name = is_own ? axis.name : unique_name(time_name),
                .attributes = lasting_attributes(source->attributes)};
  if (leading_letters_.starts_with('t')) {
    time.axes = {leading_[0]};
  }
  if (!is_own || time.axes.empty()) {
    time_names_.push_back(time.name);
  }
  const TimeUnits& units = input_.parts[0].time_units;
  for (const auto& [name, text] : {std::pair{"units", units.units}, {"calendar", units.calendar}}) {
    time.attributes.erase(name);
    if (!text.empty()) {
      time.attributes[name].text = text;
    }
  }
  copies_[source->name] = "";
  if (options_.leads.empty()) {
    add_time_bounds(time, 0);
    add(time, at::tensor(at::ArrayRef(input_.times).slice(records.begin, records.size())));
  } else {
    add_forecast_times(time);
  }
}

// With one lead, the records' coordinate is the valid time. With several it is the start.
void OutputCoordinates::add_forecast_times(Variable time) {
  const std::vector<double>& times = input_.times;
  const Span records = options_.records;
  const at::Tensor starts = at::tensor(at::ArrayRef(times).slice(records.begin, records.size()));
  Variable start = time;
  start.attributes["standard_name"].text = "forecast_reference_time";
  start.attributes.erase("long_name");
  const double own_step = usual_step(times);
  const bool is_own = options_.time_step == 0 || is_usual_step(own_step, options_.time_step);
  const double step = is_own ? own_step : options_.time_step;
  if (step == 0) {  // The length of a time step is unknown.
    add(start, starts);
    return;
  }
  // A later record has the valid time, unless a gap comes first.
  const std::vector<int64_t> gaps = records_after_gaps(times);
  bool are_all_known = true;
  std::vector<double> valid;
  for (int64_t record = records.begin; record < records.end; ++record) {
    const auto gap = std::ranges::upper_bound(gaps, record);
    const int64_t last = !is_own ? record : (gap == gaps.end() ? std::ssize(times) : *gap) - 1;
    for (const int64_t lead : options_.leads) {
      const int64_t known = std::min(record + lead, last);
      are_all_known = are_all_known && known == record + lead;
      valid.push_back(times[known] + step * static_cast<double>(record + lead - known));
    }
  }
  const at::Tensor ends = at::tensor(valid).view({records.size(), -1});
  const bool has_steps = options_.leads.size() > 1;
  Variable& other = has_steps ? time : start;
  other.name = unique_name(has_steps ? "valid_time" : "forecast_reference_time");
  other.attributes.erase("axis");
  time_names_.push_back(other.name);
  time.axes = leading_;
  time.attributes["standard_name"].text = "time";
  if (!has_steps && are_all_known) {
    add_time_bounds(time, options_.leads[0]);
  }
  add(start, starts);
  add(time, ends);

  Variable period{.name = unique_name("forecast_period"),
                  .axes = leading_,
                  .attributes = {{"standard_name", {"forecast_period"}}}};
  if (const std::string unit = input_.parts[0].time_units.step(); !unit.empty()) {
    period.attributes["units"].text = unit;
  }
  at::Tensor periods = ends.sub(starts.unsqueeze(1));
  if (leading_letters_.starts_with('t') && periods.eq(periods[0]).all().item<bool>()) {
    period.axes.erase(period.axes.begin());
    periods = periods[0];
  }
  time_names_.push_back(period.name);
  add(period, periods);
}

// Adds them if every file has those of the records that are `lead` steps later.
void OutputCoordinates::add_time_bounds(Variable& time, int64_t lead) {
  const Span wanted = options_.records.shifted(lead);
  if (wanted.end > input_.records) {
    return;
  }
  std::vector<at::Tensor> rows;
  for (int64_t record = wanted.begin; record < wanted.end;) {
    const Part& part = input_.part_of(record);
    const std::shared_ptr<File> file = input_.open(part.path);
    const Listing listing = file->list();
    const Variable* own = listing.find(part.time_variable);
    const Variable* bounds =
        own == nullptr ? nullptr : listing.find_near(own->text("bounds"), own->name);
    if (bounds == nullptr || !bounds->holds_numbers() ||
        capped_product(bounds->shape()) != 2 * part.records) {
      return;
    }
    std::vector<double> values = read_decoded(part.path, *file, *bounds);
    std::ranges::transform(values, values.begin(),
                           *time_conversion(part.time_units, input_.parts[0].time_units));
    const int64_t end = std::min(wanted.end, part.first_record + part.records);
    rows.push_back(at::tensor(values).slice(0, 2 * (record - part.first_record),
                                            2 * (end - part.first_record)));
    record = end;
  }
  Variable bounds{.name = unique_name(time.name + "_bnds"), .axes = time.axes};
  bounds.axes.push_back(copy_axis({"bnds", 2}, ""));
  time.attributes["bounds"].text = bounds.name;
  add(bounds, at::cat(rows));
}

std::string OutputCoordinates::copy(const Variable& source, const std::vector<Axis>& axes) {
  if (!copies_.contains(source.name)) {
    copies_[source.name] = unique_name(base_name(source.name));
  }
  Variable variable{.name = copies_[source.name], .axes = axes, .attributes = source.attributes};
  drop_references(variable.attributes);
  Box box = source.whole();
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (leading_letters_.starts_with('t') && axes[axis].name == leading_[0].name) {
      box[axis] = options_.records.shifted(-part_.first_record);
    }
  }
  at::Tensor values;
  if (source.holds_numbers()) {
    values = read_stored(part_.path, *file_, source, box);
    values = source.type == at::kHalf ? values.to(at::kFloat) : values;
  } else if (source.texts.empty()) {  // A grid mapping is only its attributes.
    values = at::zeros({}, at::kInt);
  } else {
    variable.texts.assign(source.texts.begin() + box[0].begin, source.texts.begin() + box[0].end);
  }
  if (auto fill = variable.attributes.extract("_FillValue");
      fill && source.holds_numbers() && fill.mapped().numbers.defined()) {
    variable.attributes["_FillValue"].numbers =
        fill.mapped().numbers.slice(0, 0, 1).to(values.dtype());
  }
  const Variable* bounds = survey_.listing.find_near(source.text("bounds"), source.name);
  if (bounds != nullptr && bounds->holds_numbers() && !copies_.contains(bounds->name) &&
      bounds->axes.size() == axes.size() + 1 &&
      at::IntArrayRef(bounds->shape()).slice(0, axes.size()) == at::IntArrayRef(source.shape())) {
    std::vector<Axis> wider = axes;
    wider.push_back(copy_axis({bounds->axes.back().name, bounds->axes.back().size}, "bnds"));
    variable.attributes["bounds"].text = copy(*bounds, wider);
  }
  add(variable, values);
  return variable.name;
}

Axis OutputCoordinates::copy_axis(const Axis& axis, const std::string& default_name) {
  const Variable* coordinate = survey_.listing.coordinate(axis);
  const std::string key = axis.name.empty() ? default_name : axis.name;
  if (const auto found = axes_.find(key); found != axes_.end() && found->second.size == axis.size) {
    return found->second;
  }
  Axis copied{unique_name(coordinate != nullptr ? base_name(coordinate->name) : key), axis.size};
  if (coordinate != nullptr) {
    copied.coordinate = copies_[coordinate->name] = copied.name;
    copy(*coordinate, {copied});
  }
  return axes_[key] = copied;
}

Axis OutputCoordinates::new_axis(const std::string& name, const std::vector<std::string>& labels) {
  Axis axis{unique_name(name), std::ssize(labels)};
  for (size_t index = 0; index < labels.size(); ++index) {
    if (labels[index] != std::to_string(index)) {
      axis.coordinate = axis.name;
      add({.name = axis.name, .axes = {axis}, .texts = labels}, {});
      break;
    }
  }
  return axis;
}

void OutputCoordinates::attach(const Variable& source, Variable& predicted) {
  // Returns a variable's name in the output, or nothing if it does not hold there.
  const auto carry = [&](const std::string& name, bool is_mapping) -> std::string {
    const Variable* found = survey_.listing.find_near(name, source.name);
    if (found == nullptr || !found->problem.empty() ||
        !(found->holds_numbers() || !found->texts.empty() || (is_mapping && found->axes.empty())) ||
        (!options_.leads.empty() && found->text("standard_name").starts_with("forecast_"))) {
      return "";
    }
    std::vector<Axis> axes;
    for (const Axis& axis : found->axes) {
      const auto known = axes_.find(axis.name);
      const bool is_record = record_axis_ && axis.name == record_axis_->name;
      if (axis.name.empty() || known == axes_.end() ||
          std::ranges::count(predicted.axes, known->second.name, &Axis::name) == 0 ||
          axis.size != (is_record ? record_axis_->size : known->second.size) ||
          (is_record && found->axes.size() > 1)) {
        return "";
      }
      axes.push_back(known->second);
    }
    // A single date is wrong for a forecast, and for the records of other files.
    if (axes.empty() && TimeUnits{found->text("units")}.has_origin() &&
        (!options_.leads.empty() || options_.records.end > part_.first_record + part_.records)) {
      return "";
    }
    return copies_.contains(found->name) ? copies_[found->name] : copy(*found, axes);
  };
  const auto list = [&](const std::string& attribute, const std::string& name) {
    if (!name.empty()) {
      std::string& text = predicted.attributes[attribute].text;
      text += (text.empty() ? "" : " ") + name;
    }
  };
  for (const std::string& name : time_names_) {
    list("coordinates", name);
  }
  for (const std::string& name : source.words("coordinates")) {
    list("coordinates", carry(name, /*is_mapping=*/false));
  }
  if (const auto mapping = source.words("grid_mapping");
      !mapping.empty() && !options_.holds_vectors) {
    list("grid_mapping", carry(mapping[0], /*is_mapping=*/true));
  }
}

}  // namespace vitpar::fields::stored
