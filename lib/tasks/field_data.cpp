// Opens the inputs and targets of each split.

#include "field_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "data/image_arrays.h"
#include "io/files.h"
#include "vitpar/config/values.h"
#include "vitpar/tasks/field_dataset.h"

namespace vitpar::tasks {
namespace {

using FieldSplits = std::array<fields::SplitRecords, 3>;

bool predicts_vectors(const config::Settings& s) {
  return s.task == "regress" || s.task == "multilabel";
}

std::optional<std::string> find_npy(const std::string& folder, data::Split split,
                                    std::string_view kind) {
  auto files = io::list_folder(folder);
  std::erase_if(files, [](const auto& file) { return io::lower_case(file.extension()) != ".npy"; });
  return data::find_array_file(files, split, kind);
}

// Returns the letters of an array's axes, as they are understood for images.
std::string axes_of_image_array(const config::Settings& s, const std::string& path) {
  const data::StoredArray array = data::open_npy(path);
  const auto channels =
      s.num_channels ? std::optional(*s.num_channels / s.input_steps) : std::nullopt;
  const data::ArrayAxes axes =
      data::with_all_axes(path, array, {.depth = s.img_d, .channels = channels});
  const std::string space = axes.is_volume ? "zyx" : "yx";
  const at::Tensor &stored = array.values, &moved = axes.array.values;
  if (stored.dim() == std::ssize(space) + 1) {
    return "t" + space;
  }
  const bool is_last = stored.size(-1) == moved.size(-1) && stored.stride(-1) == moved.stride(-1);
  return is_last ? "t" + space + "c" : "tc" + space;
}

std::string axes_of_target_array(const config::Settings& s, const std::string& path,
                                 const fields::Series& inputs) {
  const std::string letters = predicts_vectors(s)            ? "t"
                              : inputs.extent(0).size() == 3 ? "tzyx"
                                                             : "tyx";
  const at::Tensor values = data::open_npy(path).values;
  require(values.dim() == std::ssize(letters) || values.dim() == std::ssize(letters) + 1, path,
          " has the shape ", values.sizes(), ", and --task ", s.task, " needs ",
          predicts_vectors(s) ? "[samples, (values)]" : "[samples, the input's sides, (channels)]",
          " for ", inputs.description);
  return values.dim() == std::ssize(letters) ? letters : letters + "c";
}

fields::Source open_target_fields(const config::Settings& s, const std::vector<std::string>& paths,
                                  const std::optional<std::string>& axes) {
  return fields::Source({.paths = paths,
                         .variables = s.target_variables,
                         .axes = axes,
                         .holds_vectors = predicts_vectors(s),
                         .variables_flag = "--target-variables",
                         .axes_flag = "--target-axes"});
}

FieldSplits mock_field_splits(const config::Settings& s) {
  constexpr double kMissing = 0.05;
  const int64_t side = s.img_h.value_or(s.img_w.value_or(224));
  std::vector<int64_t> extent{side, s.img_w.value_or(side)};
  if (s.img_d || s.patch_dim.size() == 3) {
    extent.insert(extent.begin(), s.img_d.value_or(side));
  }
  const int64_t channels = s.num_channels ? *s.num_channels / s.input_steps : 3;
  require(channels > 0, "--num-channels counts the channels of all ", s.input_steps,
          " --input-steps, so it must be a multiple of that");
  fields::MockOptions targets{.extent = predicts_vectors(s) ? std::vector<int64_t>() : extent,
                              .channels = s.num_targets.value_or(s.lead_time ? channels : 1),
                              .missing = kMissing};
  if (s.task == "multilabel") {
    targets.channels = s.num_classes.value_or(1000);
    targets.classes = 2;
  } else if (s.task == "segment") {
    targets.classes = s.num_classes.value_or(2);
  }
  FieldSplits splits;
  for (const data::Split split : {data::Split::train, data::Split::valid}) {
    const auto random = [&](const char* what) {
      return Random(static_cast<uint64_t>(s.seed), fmt::format("mock.{}{}", name_of(split), what));
    };
    targets.records =
        (split == data::Split::train ? 1 << 16 : 256) + s.lead_time.value_or(0) + s.input_steps - 1;
    const auto inputs = fields::mock_series(
        {targets.records, extent, channels, 0, s.lead_time ? kMissing : 0}, random(".inputs"));
    splits[index_of(split)] = {
        inputs,
        s.lead_time ? inputs : fields::mock_series(targets, random(".targets")),
        {0, targets.records}};
  }
  return splits;
}

FieldSplits folder_field_splits(const config::Settings& s) {
  const std::string folder = s.data_path[0];
  require(s.target_path.empty() && s.variables.empty() && s.target_variables.empty(),
          "--target-path, --variables and --target-variables are for files, and ", folder,
          " is a folder");
  FieldSplits splits;
  for (const data::Split split : data::kSplits) {
    const auto images = find_npy(folder, split, "images");
    const bool needs_targets = s.task != "mae" && !s.lead_time;
    const auto targets = needs_targets ? find_npy(folder, split, "targets") : std::nullopt;
    if (!images && !targets) {
      continue;
    }
    require(images && (targets || !needs_targets), folder, " has ", images ? *images : *targets,
            " but no ", name_of(split), images ? "_targets.npy" : "_images.npy", ", which --task ",
            s.task, " needs");
    auto& [inputs, wanted, records] = splits[index_of(split)];
    inputs = wanted = fields::series_of(open_input_fields(s, {*images}));
    if (targets) {
      wanted = fields::series_of(open_target_fields(
          s, {*targets},
          s.target_axes ? *s.target_axes : axes_of_target_array(s, *targets, inputs)));
    }
    records = {0, inputs.records};
  }
  require(std::ranges::any_of(splits, [](auto& part) { return !part.records.empty(); }), folder,
          " has no train_images.npy; --task ", s.task,
          " reads a folder with SPLIT_images.npy and SPLIT_targets.npy, or NetCDF, HDF5, NIfTI or "
          ".npy files that --data-path names");
  return splits;
}

FieldSplits file_field_splits(config::Settings& s, std::vector<std::string>& notes) {
  const auto series = [&](const fields::Source& source, const char* role) {
    notes.push_back(fmt::format("{} {}", role, source.describe()));
    for (const std::string& note : source.notes()) {
      if (std::ranges::count(notes, note) == 0) {
        notes.push_back(note);
      }
    }
    return fields::series_of(source);
  };
  const fields::Source source = open_input_fields(s, s.data_path);
  s.variables = source.variables();
  const fields::Series inputs = series(source, "the inputs are");
  fields::Series targets = inputs;
  require(!s.lead_time || s.target_path.empty(),
          "--lead-time pairs the series of --data-path with itself, so drop --target-path; "
          "--target-variables chooses what to forecast");
  if (!s.target_path.empty() || !s.target_variables.empty()) {
    const bool shares_axes = s.lead_time && !s.target_axes;
    const fields::Source wanted =
        open_target_fields(s, s.target_path.empty() ? s.data_path : s.target_path,
                           shares_axes ? s.data_axes : s.target_axes);
    s.target_variables = wanted.variables();
    targets = series(wanted, "the targets are");
    for (int64_t record = 0; record < std::min(inputs.records, targets.records); ++record) {
      if (const auto difference = source.grid_difference(record, wanted)) {
        notes.push_back("inputs and targets are paired by index, but " + *difference);
        break;
      }
    }
  } else {
    require(s.task == "mae" || s.lead_time, "--task ", s.task, " needs targets for ",
            inputs.description, "; give --target-path or --target-variables",
            s.task == "dense" ? ", or --lead-time for a forecast" : "");
  }
  const data::SplitWeights weights(s.held_out ? "1" : s.split);
  FieldSplits splits;
  for (const data::Split split : data::kSplits) {
    splits[index_of(split)] = {inputs, targets, weights.range(split, inputs.records)};
  }
  return splits;
}

}  // namespace

fields::Source open_input_fields(const config::Settings& settings,
                                 const std::vector<std::string>& paths) {
  auto axes = settings.data_axes;
  if (!axes && paths.size() == 1 && io::lower_case(paths[0]).ends_with("images.npy")) {
    axes = axes_of_image_array(settings, paths[0]);
  }
  return fields::Source({.paths = paths, .variables = settings.variables, .axes = axes});
}

bool has_raw_arrays(const std::string& folder) {
  return std::ranges::any_of(data::kSplits, [&](data::Split split) {
    const auto path = find_npy(folder, split, "images");
    return path && data::open_npy(*path).values.scalar_type() != at::kByte;
  });
}

std::vector<std::string> target_arrays(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const data::Split split : data::kSplits) {
    if (const auto path = std::filesystem::is_directory(folder, ignored)
                              ? find_npy(folder, split, "targets")
                              : std::nullopt) {
      paths.push_back(*path);
    }
  }
  return paths;
}

std::array<fields::SplitRecords, 3> open_field_splits(config::Settings& settings,
                                                      std::vector<std::string>& notes) {
  if (settings.mock_data) {
    return mock_field_splits(settings);
  }
  require(!settings.data_path.empty(), "--task ", settings.task,
          " needs --data-path, or --mock-data");
  std::error_code ignored;
  if (std::filesystem::is_directory(settings.data_path[0], ignored)) {
    // Arrays have no names, whatever the files of a checkpoint's run had.
    if (config::is_from_checkpoint(settings, "variables")) {
      settings.variables.clear();
    }
    if (config::is_from_checkpoint(settings, "target-variables")) {
      settings.target_variables.clear();
    }
    return folder_field_splits(settings);
  }
  require(std::filesystem::exists(settings.data_path[0], ignored), "--data-path ",
          settings.data_path[0], " is not there");
  return file_field_splits(settings, notes);
}

}  // namespace vitpar::tasks
