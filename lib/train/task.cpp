#include "vitpar/train/task.h"

#include <algorithm>

#include <fmt/format.h>
#include "sample_text.h"
#include "translate.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"

namespace vitpar::train {
namespace {

using data::Split;

class GptTask : public Task {
 public:
  GptTask(const config::Settings& settings, const config::Resolved& resolved,
          const dist::Mesh& mesh)
      : settings_(settings),
        data_(open(settings, resolved)),
        eod_(find_eod()),
        options_(gpt_options(settings, resolved, data_.vocab_size())),
        costs_(models::costs_of(options_, settings.seq_length.value_or(0),
                                model_scope(settings, mesh))),
        stages_(model_stages(settings, resolved, costs_)),
        model_(options_, model_scope(settings, mesh), stages_),
        layout_(model_.layout(settings.seq_length.value_or(0))) {}

  torch::nn::Module& model() override { return model_; }
  const dist::SequenceLayout& layout() const override { return layout_; }
  const nn::Stages& stages() const override { return stages_; }
  const models::Costs& costs() const override { return costs_; }

  int64_t epoch_size(Split split) const override { return data_.epoch_size(split); }
  int64_t size(Split split) const override { return data_.size(split); }

  int64_t count_targets(Split split, Span samples) const override {
    if (!settings_.eod_mask_loss) {
      return samples.size() * layout_.tokens();
    }
    return read_whole(split, samples).targets.ne(ops::kIgnoreTarget).sum().item<int64_t>();
  }

  Batch read(Split split, Span samples) const override {
    const Batch whole = read_whole(split, samples);
    Batch batch{layout_.shard(whole.inputs), layout_.shard(whole.targets)};
    if (settings_.reset_attention_mask || settings_.reset_position_ids) {
      // An end-of-document token is the last of its document.
      const auto ends = whole.inputs.eq(eod_).to(at::kLong);
      batch.documents = ends.cumsum(1) - ends;
    }
    return batch;
  }

  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) override {
    return model_.forward(stage, x, microbatch);
  }

  Sums judge(const at::Tensor& hidden, const at::Tensor& targets,
             const ops::Microbatch& microbatch) override {
    return {model_.head().loss_sum(hidden, targets, microbatch)};
  }

  const models::Gpt* language_model() const override { return &model_; }

  void describe(config::Settings& settings, checkpoint::Info& info) const override {
    settings.vocab_size = data_.vocab_size();
    info.tokenizer = data_.tokenizer();
    info.data_fingerprint = fmt::format("{:016x}", data_.fingerprint());
  }

  std::string showcase() override {
    if (settings_.sample_tokens == 0) {
      return {};
    }
    model_.eval();
    return "sample:\n" + continue_text(model_, *data_.tokenizer(), settings_.sample_prompt,
                                       {.tokens = settings_.sample_tokens,
                                        .context = layout_.tokens(),
                                        .seed = static_cast<uint64_t>(settings_.seed)});
  }

 private:
  static data::TokenData open(const config::Settings& settings, const config::Resolved& resolved) {
    const auto options = token_options(settings, resolved);
    const int64_t needed = options.tokenizer && settings.tokenizer_type != "Byte"
                               ? options.tokenizer->info().vocab_size
                               : 0;
    require(settings.vocab_size.value_or(needed) >= needed, "--vocab-size ",
            settings.vocab_size.value_or(0), " is below the tokenizer's ", needed,
            "; leave it out");
    data::TokenData data(options);
    if (settings.sample_tokens > 0) {
      require(data.tokenizer() != nullptr,
              "--sample-tokens needs a --tokenizer-type, or a text file as --data-path");
      encode_prompt(*data.tokenizer(), settings.sample_prompt, data.vocab_size());
    }
    return data;
  }

  // -1 if the run needs none.
  int64_t find_eod() const {
    const auto own = data_.tokenizer() ? data_.tokenizer()->info().eod : std::nullopt;
    const int64_t eod = settings_.eod_id.value_or(own.value_or(-1));
    require(eod < data_.vocab_size(), "--eod-id ", eod, " is not below the vocabulary size ",
            data_.vocab_size());
    require(eod >= 0 || !(settings_.eod_mask_loss || settings_.reset_attention_mask ||
                          settings_.reset_position_ids),
            "this tokenizer has no known end-of-document token; give --eod-id");
    return eod;
  }

  Batch read_whole(Split split, Span samples) const {
    const auto tokens = data_.read(split, samples.begin, samples.size());
    Batch batch{tokens.narrow(1, 0, layout_.tokens()), tokens.narrow(1, 1, layout_.tokens())};
    if (settings_.eod_mask_loss) {
      // What follows the end of a document cannot be predicted.
      batch.targets = batch.targets.masked_fill(batch.inputs.eq(eod_), ops::kIgnoreTarget);
    }
    return batch;
  }

  config::Settings settings_;
  data::TokenData data_;
  int64_t eod_;
  models::GptOptions options_;
  models::Costs costs_;
  nn::Stages stages_;
  models::Gpt model_;
  dist::SequenceLayout layout_;
};

class VitTask : public Task {
 public:
  VitTask(const config::Settings& settings, const config::Resolved& resolved,
          const dist::Mesh& mesh, const data::ImageOptions& images)
      : data_(images),
        options_(vit_options(settings, resolved, data_.geometry())),
        costs_(models::costs_of(options_, model_scope(settings, mesh))),
        stages_(model_stages(settings, resolved, costs_)),
        model_(options_, model_scope(settings, mesh), stages_) {}

  torch::nn::Module& model() override { return model_; }
  const dist::SequenceLayout& layout() const override { return model_.layout(); }
  const nn::Stages& stages() const override { return stages_; }
  const models::Costs& costs() const override { return costs_; }

  int64_t epoch_size(Split split) const override { return data_.size(split); }
  const data::ImageData* images() const override { return &data_; }

  int64_t count_targets(Split split, Span samples) const override {
    int64_t labelled = samples.size();
    for (int64_t sample = samples.begin; split != Split::train && sample < samples.end; ++sample) {
      labelled -= data_.label(split, sample) < 0 ? 1 : 0;
    }
    return labelled;
  }

  void describe(config::Settings& settings, checkpoint::Info& info) const override {
    const auto& [extent, channels, classes, size, count, elements] = data_.geometry();
    settings.img_d = extent.size() == 3 ? std::optional(extent[0]) : std::nullopt;
    settings.img_h = extent[extent.size() - 2];
    settings.img_w = extent.back();
    settings.num_channels = channels;
    settings.num_classes = classes;
    settings.data_mean = data_.mean();
    settings.data_std = data_.stddev();
    info.class_names = data_.class_names();
    info.data_fingerprint = fmt::format("{:016x}", data_.fingerprint());
  }

  Batch read(Split split, Span samples) const override {
    const bool embeds = stages_.is_on(0, layout().mesh());
    const auto images = data_.read(split, samples.begin, samples.size(),
                                   embeds ? model_.local_patches() : std::vector<Span>());
    return {images.patches, images.labels};
  }

  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) override {
    return model_.forward(stage, x, microbatch);
  }

  Sums judge(const at::Tensor& logits, const at::Tensor& labels,
             const ops::Microbatch& /*microbatch*/) override {
    Sums sums{model_.loss_of_logits(logits, labels)};
    if (!model_.is_training()) {
      const auto [share, best] = logits.to(at::kDouble).softmax(1).max(1);
      sums.correct = best.eq(model_.own_labels(labels)).sum();
      sums.guesses = at::stack({best.to(at::kDouble), share}, 1);
    }
    return sums;
  }

 private:
  data::ImageData data_;
  models::VitOptions options_;
  models::Costs costs_;
  nn::Stages stages_;
  models::Vit model_;
};

}  // namespace

std::unique_ptr<Task> make_task(const Start& start, const dist::Mesh& mesh) {
  const config::Settings& settings = start.settings;
  if (settings.program == config::Program::gpt) {
    return std::make_unique<GptTask>(settings, start.resolved, mesh);
  }
  auto images = image_options(settings, mesh.device());
  if (settings.skip_train && start.checkpoint) {
    images.known_classes = start.checkpoint->info().class_names;
  }
  return std::make_unique<VitTask>(settings, start.resolved, mesh, images);
}

}  // namespace vitpar::train
