// Opens the inputs and targets of each split.

#include "field_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "data/image_arrays.h"
#include "fields/pairing.h"
#include "fields/traits.h"
#include "io/files.h"
#include "vitpar/config/values.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/tasks/field_dataset.h"

namespace vitpar::tasks {
namespace {

using FieldSplits = std::array<fields::SplitRecords, 3>;

constexpr const char* kTraitsFile = "fields.json";  // among a checkpoint's companions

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
          " is a folder that has arrays by split, or no file of fields");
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
          ".npy files, or a folder of them");
  return splits;
}

fields::Source open_targets_for(const fields::Source& inputs, const config::Settings& s,
                                std::vector<std::string>& notes) {
  const auto paths = s.target_path.empty()
                         ? inputs.paths()
                         : fields::files_in_order_of(
                               inputs, fields::field_files(s.target_path, "--target-path"), notes);
  const auto axes = s.lead_time && !s.target_axes ? s.data_axes : s.target_axes;
  fields::Source targets = open_target_fields(s, paths, axes);
  // With a file for each sample, a list of numbers is that sample's vector.
  if (!axes && predicts_vectors(s) && targets.channels() == 1 &&
      targets.records() > inputs.records() && std::ssize(paths) == inputs.records()) {
    targets = open_target_fields(s, paths, "c");
  }
  fields::check_pairs(inputs, targets, notes);
  return targets;
}

std::optional<fields::Traits> stored_traits(const train::Start& start) {
  if (!start.checkpoint || !start.checkpoint->info().companions.contains(kTraitsFile)) {
    return std::nullopt;
  }
  return fields::parse_traits(start.checkpoint->info().companions.at(kTraitsFile));
}

void refuse_unless_allowed(const config::Settings& s, const std::string& fault) {
  require(fault.empty() || s.allow_changed_data, data::printable(fault),
          ". --allow-changed-data takes the files as they are");
}

FieldSplits file_field_splits(train::Setup& setup) {
  config::Settings& s = setup.settings;
  std::vector<std::string>& notes = setup.notes;
  const auto series = [&](const fields::Source& source, const char* role) {
    notes.push_back(fmt::format("{} {}", role, source.describe()));
    for (const std::string& note : source.notes()) {
      if (std::ranges::count(notes, note) == 0) {
        notes.push_back(note);
      }
    }
    return fields::series_of(source);
  };
  const fields::Source source =
      open_input_fields(s, fields::field_files(s.data_path, "--data-path"));
  s.variables = source.variables();
  const fields::Series inputs = series(source, "the inputs are");
  if (s.skip_train && setup.start.checkpoint) {
    check_like_train_data(setup, source, /*needs_time_step=*/true);
  } else {
    // Fine-tuning may bring other quantities on another grid, but two that trade places are a slip.
    if (const auto trained = stored_traits(setup.start)) {
      refuse_unless_allowed(s, fields::misplaced_channel(*trained, source));
    }
    setup.info.companions[kTraitsFile] = fields::traits_text(fields::traits_of(source, notes));
  }
  if (const auto paths = source.paths(); s.lead_time && inputs.times.empty()) {
    if (const auto late = std::ranges::is_sorted_until(paths, fields::is_naturally_before);
        late != paths.end()) {
      notes.push_back(
          fmt::format("warning: the files have no times, so the series goes on from {} to {}, as "
                      "they are given",
                      late[-1], *late));
    }
  }
  fields::Series targets = inputs;
  require(!s.lead_time || s.target_path.empty(),
          "--lead-time pairs the series of --data-path with itself, so drop --target-path; "
          "--target-variables chooses what to forecast");
  if (!s.target_path.empty() || !s.target_variables.empty()) {
    const fields::Source wanted = open_targets_for(source, s, notes);
    s.target_variables = wanted.variables();
    targets = series(wanted, "the targets are");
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

bool has_trained_on_files(const train::Start& start) { return stored_traits(start).has_value(); }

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

bool names_field_files(const config::Settings& settings) {
  if (settings.data_path.empty()) {
    return false;
  }
  const std::string& path = settings.data_path[0];
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    return fields::is_field_file(path);
  }
  const auto entries = io::list_folder(path);
  const auto count = std::ranges::count_if(entries, [&](const std::string& entry) {
    return fields::is_field_file(entry) && (settings.task != "classify" || !entry.ends_with("npy"));
  });
  // A folder of pictures may have such a file beside them, and each scan may have a sidecar.
  const bool may_be_pictures =
      (settings.task == "classify" || settings.task == "mae") &&
      (2 * count < std::ssize(entries) ||
       std::ranges::any_of(
           entries,
           [&](const auto& entry) { return std::filesystem::is_directory(entry, ignored); }));
  return count > 0 && !may_be_pictures &&
         std::ranges::none_of(data::kSplits, [&](data::Split split) {
           return find_npy(path, split, "images") || find_npy(path, split, "targets");
         });
}

double check_like_train_data(train::Setup& setup, const fields::Source& inputs,
                             bool needs_time_step) {
  const config::Settings& s = setup.settings;
  const auto trained = stored_traits(setup.start);
  if (!trained) {
    return 0;
  }
  auto [faults, doubts, time_step] = fields::departures_from(*trained, inputs);
  if (s.lead_time && !time_step.empty()) {
    needs_time_step ? faults.push_back(time_step + "; select records that are one step apart")
                    : setup.notes.push_back(time_step + ", and each starts a forecast of its own");
  }
  for (const std::string& fault : faults) {
    refuse_unless_allowed(s, fault);
    doubts.push_back(fault);
  }
  for (const std::string& doubt : doubts) {
    setup.notes.push_back("warning: " + doubt);
  }
  return s.lead_time ? trained->time_step_in(inputs) : 0;
}

std::array<fields::SplitRecords, 3> open_field_splits(train::Setup& setup) {
  config::Settings& settings = setup.settings;
  if (!settings.skip_train) {
    setup.info.companions.erase(kTraitsFile);
  }
  if (settings.mock_data) {
    return mock_field_splits(settings);
  }
  require(!settings.data_path.empty(), "--task ", settings.task,
          " needs --data-path, or --mock-data");
  std::error_code ignored;
  if (std::filesystem::is_directory(settings.data_path[0], ignored) &&
      !names_field_files(settings)) {
    // Arrays have no names, whatever the files of a checkpoint's run had.
    if (config::is_from_checkpoint(settings, "variables")) {
      settings.variables.clear();
    }
    if (config::is_from_checkpoint(settings, "target-variables")) {
      settings.target_variables.clear();
    }
    return folder_field_splits(settings);
  }
  return file_field_splits(setup);
}

}  // namespace vitpar::tasks
