// Streams predictions into a new file, a record at a time.

#include "vitpar/fields/writer.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "axis_letters.h"
#include "file_series.h"
#include "output_plan.h"
#include "vitpar/core/error.h"

namespace vitpar::fields {
namespace {

void check_writer_options(const stored::FileSeries& input, const WriterOptions& options) {
  const std::string& path = options.path;
  const stored::Format& format = *input.format;
  require(stored::format_of(path) == &format, path, " must end with ", format.endings[0],
          ", since predictions have the format of their input");
  std::error_code ignored;
  require(!exists(std::filesystem::symlink_status(path, ignored)), path,
          " exists already; remove it, or choose another name");
  const Span records = options.records;
  require(!records.empty() && records.begin >= 0 && records.end <= input.records, "the records ",
          records, " are not among the ", input.records, " of ", input.description);
  require(!options.channels.empty(), "the predictions for ", path, " need at least one channel");
  require(std::ranges::all_of(options.leads, [](int64_t lead) { return lead > 0; }),
          "a forecast's leads must be positive, not ", at::IntArrayRef(options.leads));
  require(options.holds_vectors || !input.options.holds_vectors, input.description,
          " has no grid for the fields of ", path);
  require(!options.holds_vectors || !format.has_one_grid, path, " cannot hold vectors, since ",
          format.name, " stores a grid");
  const stored::Part& first = input.part_of(records.begin);
  for (const stored::Part* part = &first; part <= &input.part_of(records.end - 1); ++part) {
    require(part == &first || !format.has_one_grid, path,
            " can have the geometry of one file only, not of both ", first.path, " and ",
            part->path);
    require(options.holds_vectors || part->extent == first.extent, path,
            " cannot hold the predictions for both ", first.path, " and ", part->path,
            ", whose grids differ in size");
  }
}

}  // namespace

struct Writer::State {
  std::string path;
  stored::OutputPlan plan;
  stored::Sizes shape;  // of what `append` takes
  int64_t steps = 1;
  int64_t expected = 0;
  int64_t appended = 0;
  std::optional<io::OutputFile> file;
  std::unique_ptr<stored::Sink> sink;  // closes before `file` is removed
};

Writer::Writer(const Source& input, const WriterOptions& options)
    : state_(std::make_unique<State>()) {
  stored::FileSeries& series = *input.state_;
  check_writer_options(series, options);
  State& state = *state_;
  state.path = options.path;
  state.plan = stored::plan_output(series, options);
  if (!options.holds_vectors) {
    state.shape = input.extent(options.records.begin);
  }
  state.shape.push_back(std::ssize(options.channels));
  state.steps = std::max<int64_t>(std::ssize(options.leads), 1);
  state.expected = options.records.size() * state.steps;
  try {
    state.file.emplace(options.path);
  } catch (const Error& error) {
    throw InputError(error.what());
  }
  state.sink = series.format->create(options.path, *state.file, state.plan.listing);
  for (const auto& [name, values] : state.plan.coordinates) {
    state.sink->write(name, state.plan.listing.find(name)->whole(), values);
  }
  state.plan.coordinates.clear();
}

Writer::~Writer() = default;

void Writer::append(const at::Tensor& values) {
  State& state = *state_;
  require(values.sizes() == at::IntArrayRef(state.shape), "a prediction for ", state.path,
          " must have the shape ", at::IntArrayRef(state.shape), ", not ", values.sizes());
  require(state.appended < state.expected, state.path, " has room for only ", state.expected,
          " predictions");
  const at::Tensor local = values.detach().cpu();
  for (const auto& [index, letters, channels] : state.plan.predicted) {
    const stored::Variable& variable = state.plan.listing.variables[index];
    Box box = variable.whole();
    for (size_t axis = 0; axis < box.size(); ++axis) {
      if (letters[axis] == 't' || letters[axis] == 's') {
        const int64_t at =
            letters[axis] == 't' ? state.appended / state.steps : state.appended % state.steps;
        box[axis] = {at, at + 1};
      }
    }
    at::Tensor part = local.slice(-1, channels.begin, channels.end);
    if (variable.type == at::kInt && part.is_floating_point()) {
      part = part.nan_to_num(-1).round();
    }
    const at::Tensor out = at::empty(box_sizes(box), variable.type);
    const at::Tensor ordered = out.permute(stored::axes_in_order(letters, "tszyxc"));
    ordered.copy_(part.reshape(ordered.sizes()));
    state.sink->write(variable.name, box, out);
  }
  ++state.appended;
}

void Writer::commit() {
  State& state = *state_;
  require(state.sink != nullptr, state.path, " is committed already");
  require(state.appended == state.expected, state.path, " has only ", state.appended, " of its ",
          state.expected, " predictions");
  std::exchange(state.sink, nullptr)->close();
  state.file->commit(/*may_replace=*/false);
}

}  // namespace vitpar::fields
