// Opens the fields of pretrain_vit, checks them against the settings, and makes their batches.

#include "vitpar/tasks/field_dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "common.h"
#include "field_data.h"
#include "vit_parts.h"
#include "vitpar/config/command.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::tasks {
namespace {

train::Batch batch_of_samples(const std::vector<fields::Sample>& samples) {
  std::vector<train::Batch> items;
  items.reserve(samples.size());
  for (const auto& [inputs, targets] : samples) {
    items.push_back({{inputs}, targets});
  }
  return train::join(items, [](const Tensors& parts) {
    return parts.size() == 1 ? parts[0].unsqueeze(0) : at::stack(parts);
  });
}

void refuse_picture_options(const config::Settings& s) {
  require(
      s.task != "classify",
      "--task classify reads a folder of pictures or of arrays with labels, and no files of "
      "fields; give such a folder to --data-path, or --task multilabel, regress, dense, segment "
      "or mae");
  require(s.augment == "none" || s.augment == "flip" || s.augment == "crop-flip", "--augment ",
          s.augment, " resamples pictures; fields take flip or crop-flip");
  const config::Values own = config::values_of(s), usual = config::values_of(config::blank_like(s));
  for (const char* name : {"rand-augment", "img-orientation", "img-alpha", "img-resize",
                           "img-resize-to", "img-resample", "img-crop", "img-pad", "img-bgr"}) {
    require(!config::is_from_user(s, name) || !own.contains(name) ||
                (usual.contains(name) && own.at(name) == usual.at(name)),
            "--", name, " is for pictures, and these data are read as fields; ",
            config::way_to_drop(s, name));
  }
}

// Bytes are read on the scale 0 to 1. A trained model keeps its scale, whichever type a file uses
// for the same values.
bool has_raw_values(const train::Setup& setup, const fields::Series& inputs) {
  const train::Start& start = setup.start;
  const bool is_trained =
      start.checkpoint && !setup.settings.mock_data &&
      (start.resumes || setup.settings.skip_train || has_trained_on_files(start));
  return is_trained ? start.checkpoint->info().raw_values : !inputs.holds_bytes;
}

fields::SampleOptions sample_options(train::Setup& setup) {
  using fields::Target;
  const std::map<std::string, Target> targets{{"multilabel", Target::labels},
                                              {"regress", Target::vector},
                                              {"dense", Target::field},
                                              {"segment", Target::classes},
                                              {"mae", Target::itself}};
  config::Settings& s = setup.settings;
  const auto splits = open_field_splits(setup);
  const auto& first = *std::ranges::find_if(splits, [](auto& one) { return !one.records.empty(); });
  fields::SampleOptions options{
      .splits = splits,
      .target = targets.at(s.task),
      .depth = s.img_d,
      .height = s.img_h,
      .width = s.img_w,
      .patch = s.patch_dim,
      .encoding = field_encoding(setup, first.inputs, first.targets.channel_names),
      .moments_are_inherited = setup.start.checkpoint && !setup.start.resumes && !s.skip_train &&
                               !config::is_from_user(s, "data-mean") &&
                               !config::is_from_user(s, "data-std"),
      .classes = s.num_classes,
      .threshold = s.target_threshold,
      .held_out = s.held_out,
      .max_train_records = s.max_train_samples,
      .latitude_weights = s.latitude_weights,
      .flips = s.augment != "none",
      .shifts = s.augment == "crop-flip",
      .seed = setup.seed()};
  if (s.mock_data) {  // the noise is standard as it is
    for (fields::Moments* moments : {&options.encoding.input, &options.encoding.target}) {
      if (moments == &options.encoding.input || config::predicts_floats(s)) {
        moments->mean.resize(std::max<size_t>(moments->mean.size(), 1), 0);
        moments->stddev.resize(std::max<size_t>(moments->stddev.size(), 1), 1);
      }
    }
    options.moments_are_inherited = false;
    options.classes = s.num_classes.value_or(2);
  }
  return options;
}

// Stores what the data have decided, for the model and for its checkpoints.
void take_from_samples(train::Setup& setup, const fields::Samples& samples) {
  config::Settings& s = setup.settings;
  const auto settle = [&](const char* name, std::optional<int64_t>& size,
                          const fields::Series& series) {
    require(size.value_or(series.channels()) == series.channels(),
            config::is_from_checkpoint(s, name) ? "the checkpoint's --" : "--", name, " ",
            size.value_or(0), " contradicts ", series.description, ", which has ",
            series.channels(), " channels");
    size = series.channels();
  };
  s.num_channels = samples.input_channels();
  if (config::predicts_floats(s)) {
    settle("num-targets", s.num_targets, samples.targets());
    s.target_mean = samples.encoding().target.mean;
    s.target_std = samples.encoding().target.stddev;
  } else if (s.task == "multilabel") {
    settle("num-classes", s.num_classes, samples.targets());
  } else if (s.task == "segment") {
    s.num_classes = samples.options().classes;
  }
  const auto& extent = samples.grid().extent;
  s.img_d = extent.size() == 3 ? std::optional(extent[0]) : std::nullopt;
  s.img_h = extent[extent.size() - 2];
  s.img_w = extent.back();
  s.data_mean = samples.encoding().input.mean;
  s.data_std = samples.encoding().input.stddev;
  setup.info.raw_values = has_raw_values(setup, samples.inputs());
  const bool has_names = s.num_targets || (s.task == "multilabel" && !s.target_variables.empty());
  setup.info.class_names = has_names ? samples.targets().channel_names : std::vector<std::string>();
  if (!s.mock_data) {
    std::ranges::copy(samples.notes(), std::back_inserter(setup.notes));
  }
}

void check_held_out_fields(train::Setup& setup, const FieldDataset& dataset) {
  const config::Settings& s = setup.settings;
  const fields::Samples& samples = dataset.samples();
  if (dataset.size(data::Split::valid) == 0 && (s.skip_train || s.eval_iters != 0)) {
    const std::string why =
        names_field_files(s)
            ? fmt::format("--split {} holds out none of the {} records, and there is no --held-out",
                          s.split, samples.inputs().records)
            : "the data have no part named valid, val or test";
    require(!only_evaluates(s), kNothingToEvaluate, why);
    setup.notes.push_back("there is no evaluation: " + why);
  }
  if (!s.skip_train || !setup.start.checkpoint || s.mock_data) {
    return;
  }
  if (!scores_own_data(setup.start)) {
    if (auto doubt = fields::doubt_about_scale(samples.inputs(), samples.encoding());
        !doubt.empty()) {
      setup.notes.push_back(std::move(doubt));
    }
  } else if (dataset.size(data::Split::train) == 0) {
    setup.notes.emplace_back("the run trained on some of these records");
  } else {
    train::require_same_data(setup, dataset.compare_with(setup.start.checkpoint->info()));
  }
}

}  // namespace

fields::Encoding field_encoding(const train::Setup& setup, const fields::Series& inputs,
                                const std::vector<std::string>& target_names) {
  const config::Settings& s = setup.settings;
  const int64_t channels = inputs.channels() * s.input_steps;
  require(s.num_channels.value_or(channels) == channels, "the model has --num-channels ",
          s.num_channels.value_or(0), ", and ", inputs.description, " gives ", channels,
          s.input_steps > 1 ? fmt::format(" in {} --input-steps", s.input_steps) : "",
          "; --variables and --data-axes choose the channels");
  fields::Encoding encoding{
      .rescale = s.img_rescale.value_or(has_raw_values(setup, inputs) ? 1 : 1.0 / 255),
      .input = {s.data_mean, s.data_std},
      .target = {s.target_mean, s.target_std},
      .input_steps = s.input_steps,
      .lead_time = s.lead_time.value_or(0),
      .predicts_change = s.lead_time && s.forecast_target == "change",
      .type = s.fp64 ? at::kDouble : at::kFloat};
  const auto& own = inputs.channel_names;
  for (const std::string& name : s.target_variables.empty() ? own : target_names) {
    const auto found = std::ranges::find(own, name);
    require(found != own.end() || !encoding.predicts_change, "the target ", name,
            " is none of the channels of ", inputs.description,
            ", so it has no change to forecast; add it to --variables, or train with "
            "--forecast-target state");
    if (s.lead_time) {
      encoding.forecast_channels.push_back(found == own.end() ? -1 : found - own.begin());
    }
  }
  return encoding;
}

// The option's own default suits documents, of which there are many more than time steps.
void choose_split(const train::Start& start, config::Settings& s) {
  const bool is_default = s.split == config::Settings().split;
  if (!names_field_files(s) || s.held_out) {
    require(is_default || !config::is_from_user(s, "split"), "--split cannot take effect ",
            s.held_out ? "with --held-out" : "on a folder, whose files name their splits", "; ",
            config::way_to_drop(s, "split"));
    return;
  }
  const bool is_stored = start.checkpoint && (start.resumes || s.skip_train) &&
                         names_field_files(start.stored) && !start.stored.held_out;
  if (is_default && !is_stored && !config::is_from_user(s, "split")) {
    s.split = "9,1";
  }
}

bool reads_fields(const config::Settings& settings) {
  const config::Settings& s = settings;
  if (s.task != "classify" && s.task != "mae") {
    return true;
  }
  if (s.data_path.empty()) {
    return false;
  }
  std::error_code ignored;
  return names_field_files(s) || !s.variables.empty() || s.data_axes || s.held_out ||
         !s.target_path.empty() ||
         (s.task == "mae" && std::filesystem::is_directory(s.data_path[0], ignored) &&
          has_raw_arrays(s.data_path[0]));
}

fields::Samples open_samples(train::Setup& setup) {
  refuse_picture_options(setup.settings);
  choose_split(setup.start, setup.settings);
  fields::Samples samples(sample_options(setup));
  take_from_samples(setup, samples);
  return samples;
}

std::shared_ptr<const train::Dataset> open_fields(train::Setup& setup) {
  fields::Samples samples = open_samples(setup);
  auto dataset =
      std::make_shared<FieldDataset>(std::move(samples), train::vit_options(setup.settings));
  check_held_out_fields(setup, *dataset);
  std::ranges::transform(setup.notes, setup.notes.begin(), data::printable);
  return dataset;
}

std::vector<std::string> target_names(const train::Setup& setup) {
  const auto& names = setup.info.class_names;
  return std::ssize(names) == setup.settings.num_targets ? names : std::vector<std::string>();
}

train::Batch FieldDataset::read(const train::Request& request) const {
  const auto embedded = model_.patches_at(request.tokens);
  const auto scored = model_.patches_at(request.scored);
  std::vector<fields::Sample> all;
  for (int64_t sample = request.samples.begin; sample < request.samples.end; ++sample) {
    all.push_back(samples_.read(request.split, sample, embedded, scored));
  }
  return batch_of_samples(all);
}

std::optional<train::Batch> FieldDataset::blank(const train::Request& request) const {
  return batch_of_samples(
      {samples_.blank(request.split, total_size(model_.patches_at(request.tokens)),
                      total_size(model_.patches_at(request.scored)))});
}

std::string FieldDataset::fingerprint() const { return fingerprint_text(samples_.fingerprint()); }

}  // namespace vitpar::tasks
