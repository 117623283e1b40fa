// Predicts the records of some files a few at a time, and feeds forecasts back in.

#include "vitpar/tasks/predict.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "field_data.h"
#include "fields/description.h"
#include "fields/probes.h"
#include "fields/time_units.h"
#include "predict_settings.h"
#include "prediction_output.h"
#include "sliding_windows.h"
#include "vit_parts.h"
#include "vitpar/config/values.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/tasks/field_dataset.h"

namespace vitpar::tasks {
namespace {

// Returns the names of the model's target channels, with the input's own names for the variables
// that it calls otherwise than the train data did.
std::vector<std::string> renamed_targets(const train::Start& start,
                                         const std::vector<std::string>& variables) {
  const auto& trained = start.stored.variables;
  auto names = start.checkpoint->info().class_names;
  for (std::string& name : names) {
    const std::string variable = name.substr(0, name.find('['));
    const auto found = std::ranges::find(trained, variable);
    if (found != trained.end() && trained.size() == variables.size() &&
        std::ranges::count(variables, variable) == 0) {
      name.replace(0, variable.size(), variables[found - trained.begin()]);
    }
  }
  return names;
}

// One rank's part of the job. Every rank holds the fields that are being worked on.
class FilePredictor {
 public:
  FilePredictor(const config::Settings& given, const PredictOptions& options, bool writes)
      : given_(given), options_(options), writes_(writes) {}

  // Does all the checks, and opens the output, before the model is built.
  std::shared_ptr<const train::Dataset> open(train::Setup& setup) {
    config::Settings& s = setup.settings;
    if (config::is_from_checkpoint(s, "variables") &&
        !fields::has_named_variables(s.data_path[0])) {
      s.variables.clear();
    }
    const fields::Source source = open_input_fields(s, s.data_path);
    inputs_ = fields::series_of(source);
    setup.info.class_names = setup.start.checkpoint->info().class_names;
    encoding_ = field_encoding(setup, inputs_, renamed_targets(setup.start, s.variables));
    encoding_.input.mean =
        fields::for_each_channel(encoding_.input.mean, inputs_.channels() * s.input_steps);
    s.variables = setup.start.stored.variables;  // the input may have other names for them
    check_pretrained(setup);
    require(inputs_.extent(0).size() == (s.img_d ? 3U : 2U), "the model takes fields of ",
            s.img_d ? 3 : 2, " axes, and ", inputs_.description, " has ", inputs_.extent(0).size(),
            "; --data-axes says what each stored axis is");
    require(inputs_.records >= s.input_steps, "a forecast starts from ", s.input_steps,
            " time steps, and ", inputs_.description, " has ", inputs_.records);
    records_ = {s.input_steps - 1, inputs_.records};
    gaps_ = s.input_steps > 1 ? fields::stored::records_after_gaps(inputs_.times) : gaps_;
    gives_classes_ = s.task == "segment";
    // A forecast from one step can start at any time.
    time_step_ = check_like_train_data(setup, source, /*needs_time_step=*/s.input_steps > 1);
    plan_rollout(source);
    if (writes_) {
      output_.emplace(source, writer_options(setup));
    }

    setup.notes.push_back("the input is " + inputs_.description);
    std::ranges::copy(source.notes(), std::back_inserter(setup.notes));
    setup.notes.push_back(fields::doubt_about_scale(inputs_, encoding_));
    return windows_ = std::make_shared<SlidingWindows>(s, encoding_, given_.window_overlap);
  }

  void run(train::Trainer& trainer) {
    for (const auto* notes : {&trainer.resolved().notes, &trainer.setup().notes}) {
      for (const std::string& text : *notes) {
        note(text);
      }
    }
    for (int64_t first = records_.begin; first < records_.end;) {
      const Span group = group_from(first, trainer);
      predict_group(trainer, group);
      first = group.end;
    }
    if (output_) {
      output_->commit();
    }
    if (without_history_ > 0) {
      note(
          fmt::format("the forecasts from {} records are missing, since their {} time steps "
                      "span a gap",
                      without_history_, encoding_.input_steps));
    }
    note(fmt::format("wrote {} prediction{} to {}", written_, written_ == 1 ? "" : "s",
                     *given_.output));
  }

 private:
  void note(const std::string& text) const {
    if (writes_ && options_.note && !text.empty()) {
      options_.note(data::printable(text));
    }
  }

  void plan_rollout(const fields::Source& source) {
    if (given_.rollout_steps == 1) {
      return;
    }
    require(encoding_.input_steps == 1 || encoding_.lead_time == 1,
            "--rollout-steps needs the next ", encoding_.input_steps,
            " consecutive time steps as input, and this model forecasts only one, ",
            encoding_.lead_time, " steps ahead; train with --lead-time 1 or --input-steps 1");
    for (int64_t channel = 0; channel < inputs_.channels(); ++channel) {
      if (std::ranges::count(encoding_.forecast_channels, channel) == 0) {
        require(inputs_.records > 1 || source.is_constant(channel), not_forecast(channel),
                "has a time axis in ", inputs_.description);
        constant_channels_.push_back(channel);
      }
    }
  }

  std::string not_forecast(int64_t channel) const {
    return fmt::format(
        "--rollout-steps needs a model that forecasts every input that changes, and {} is not "
        "forecast but ",
        inputs_.channel_names[channel]);
  }

  fields::WriterOptions writer_options(const train::Setup& setup) const {
    const config::Settings& s = setup.settings;
    fields::WriterOptions options{.path = *given_.output,
                                  .records = records_,
                                  .time_step = time_step_,
                                  .holds_classes = gives_classes_,
                                  .holds_vectors = !config::predicts_pixels(s)};
    const auto count = static_cast<size_t>(config::head_outputs(s));
    const auto& names = setup.info.class_names;
    for (size_t channel = 0; channel < (gives_classes_ ? 1 : count); ++channel) {
      const int64_t input = s.lead_time ? encoding_.forecast_channels.at(channel) : -1;
      options.channels.push_back(gives_classes_          ? "class"
                                 : input >= 0            ? inputs_.channel_names[input]
                                 : names.size() == count ? names[channel]
                                                         : std::to_string(channel));
    }
    for (int64_t step = 1; s.lead_time && step <= given_.rollout_steps; ++step) {
      options.leads.push_back(step * *s.lead_time);
    }
    return options;
  }

  // Returns as many records of one extent as fill the trainer's batches, if they are small, and in
  // any case enough for each data-parallel rank to have a window.
  Span group_from(int64_t first, const train::Trainer& trainer) const {
    constexpr int64_t kMostValues = int64_t{1} << 26;
    const auto extent = inputs_.extent(first);
    const config::Settings& s = trainer.settings();
    const int64_t outputs = config::head_outputs(s);
    const int64_t values = product(extent) * (*s.num_channels + outputs * given_.rollout_steps);
    const int64_t tiles = windows_->tiling(extent).count();
    const int64_t most =
        std::max(std::min(windows_->windows_at_once(trainer) / tiles, kMostValues / values),
                 ceil_div(trainer.mesh().data().size(), tiles));
    Span group{first, first + 1};
    while (group.size() < most && group.end < records_.end && inputs_.extent(group.end) == extent) {
      ++group.end;
    }
    return group;
  }

  // Returns [the extent..., input steps x channels].
  at::Tensor read_state(int64_t record) {
    Tensors steps;
    const auto extent = inputs_.extent(record);
    for (int64_t step = record - encoding_.input_steps + 1; step <= record; ++step) {
      require(inputs_.extent(step) == extent, inputs_.locate(step), " and ", inputs_.locate(record),
              " start one forecast, but their grids differ in size");
      steps.push_back(inputs_.read(step, fields::whole_box(extent)));
      for (size_t index = 0; index < constant_channels_.size(); ++index) {
        const auto values = steps.back().select(-1, constant_channels_[index]).to(at::kDouble);
        if (constants_.size() == index) {
          constants_.push_back(values.clone());
        }
        require(values.sizes() == constants_[index].sizes() &&
                    values.allclose(constants_[index], 0, 0, /*equal_nan=*/true),
                not_forecast(constant_channels_[index]), "changes at ", inputs_.locate(step));
      }
    }
    return steps.size() == 1 ? steps[0] : at::cat(steps, -1);
  }

  // Takes a head's blended outputs for the state, and returns what is written.
  at::Tensor in_own_terms(const at::Tensor& outputs, const at::Tensor& state) const {
    if (gives_classes_) {
      return outputs.argmax(-1, true)
          .to(at::kFloat)
          .masked_fill(outputs.isnan().any(-1, true), NAN);
    }
    if (encoding_.lead_time == 0) {
      return encoding_.decode_targets(outputs);
    }
    // A target that is no input is missing where all the inputs are.
    const auto last = encoding_.last_state(state);
    const auto is_input = at::tensor(encoding_.forecast_channels, at::kLong).ge(0);
    const auto is_missing = at::where(is_input, last.isnan(), state.isnan().all(-1, true));
    return encoding_.decode_targets(outputs, last).masked_fill(is_missing, NAN);
  }

  at::Tensor next_state(const at::Tensor& state, const at::Tensor& forecast) const {
    const auto newest =
        state.slice(-1, -inputs_.channels()).to(forecast.scalar_type(), false, true);
    for (int64_t target = 0; const int64_t channel : encoding_.forecast_channels) {
      if (channel >= 0) {
        newest.select(-1, channel).copy_(forecast.select(-1, target));
      }
      ++target;
    }
    return at::cat({state.slice(-1, inputs_.channels()), newest}, -1);
  }

  bool spans_gap(int64_t record) const {
    const auto gap = std::ranges::upper_bound(gaps_, record - encoding_.input_steps + 1);
    return gap != gaps_.end() && *gap <= record;
  }

  // The file takes all leads of a record before the next record, so the later records wait.
  void predict_group(train::Trainer& trainer, Span group) {
    Tensors states;
    for (int64_t record = group.begin; record < group.end; ++record) {
      states.push_back(read_state(record));
      if (spans_gap(record)) {
        states.back() = at::full_like(states.back(), NAN);
        ++without_history_;
      }
    }
    std::vector<Tensors> waiting(states.size());
    for (int64_t step = 1; step <= given_.rollout_steps; ++step) {
      const Tensors outputs = windows_->predict(trainer, states);
      for (size_t index = 0; index < states.size(); ++index) {
        const auto values = in_own_terms(outputs[index], states[index]);
        if (step < given_.rollout_steps) {
          states[index] = next_state(states[index], values);
        }
        index == 0 ? write(values) : waiting[index].push_back(values);
      }
    }
    for (const Tensors& leads : waiting) {
      for (const at::Tensor& values : leads) {
        write(values);
      }
    }
  }

  void write(const at::Tensor& values) {
    if (output_) {
      output_->append(values);
      ++written_;
      if (options_.progress) {
        options_.progress(written_, records_.size() * given_.rollout_steps);
      }
    }
  }

  const config::Settings& given_;
  const PredictOptions& options_;
  bool writes_;
  fields::Series inputs_;
  fields::Encoding encoding_;
  Span records_;               // from which predictions are made
  std::vector<int64_t> gaps_;  // the records that follow a gap in time
  double time_step_ = 0;       // the model's, in the input's units; 0 if unknown
  bool gives_classes_ = false;
  // The inputs that a rollout keeps as they are, and their values.
  std::vector<int64_t> constant_channels_;
  Tensors constants_;
  std::shared_ptr<SlidingWindows> windows_;
  std::optional<PredictionOutput> output_;
  int64_t written_ = 0, without_history_ = 0;
};

}  // namespace

void predict_files(const config::Settings& settings, const dist::World& world,
                   const PredictOptions& options) {
  FilePredictor predictor(settings, options, world.rank() == 0);
  const train::Recipe recipe{.name = "ViT",
                             .dataset = [&](train::Setup& setup) { return predictor.open(setup); },
                             .task =
                                 [](const train::Setup& setup, const nn::Scope& scope) {
                                   return std::make_shared<HeadOutputs>(
                                       scope, train::vit_options(setup.settings));
                                 },
                             .load_weights = load_pretrained,
                             .base = config::Program::vit};
  train::Trainer trainer(
      recipe, predicting_settings(settings), world,
      {.ranks_per_node = options.ranks_per_node, .wants_to_stop = options.wants_to_stop});
  predictor.run(trainer);
}

}  // namespace vitpar::tasks
