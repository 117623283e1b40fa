#include "vitpar/train/task.h"

#include <algorithm>

#include "mapped_files.h"
#include "sample_text.h"
#include "translate.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"

namespace vitpar::train {
namespace {

using data::Split;

// An index that has been rewritten could send a read anywhere.
void require_unchanged(const std::shared_ptr<MappedFiles>& files) {
  if (const auto change = files ? files->find_change() : std::nullopt) {
    throw InputError(*change);
  }
}

class GptTask : public Task {
 public:
  GptTask(const Input& input, const config::Resolved& resolved, const dist::Mesh& mesh)
      : settings_(input.settings),
        data_(*input.tokens),
        files_(input.mapped_files),
        eod_(input.eod),
        costs_(model_costs(settings_, resolved)),
        stages_(model_stages(settings_, resolved, costs_)),
        model_(gpt_options(settings_, resolved), model_scope(settings_, mesh), stages_),
        layout_(model_.layout(settings_.seq_length.value_or(0))) {}

  torch::nn::Module& model() override { return model_; }
  const dist::SequenceLayout& layout() const override { return layout_; }
  const nn::Stages& stages() const override { return stages_; }
  const models::Costs& costs() const override { return costs_; }

  int64_t epoch_size(Split split) const override { return data_.epoch_size(split); }
  int64_t size(Split split) const override { return data_.size(split); }

  int64_t count_targets(Split split, Span samples) const override {
    if (!settings_.eod_mask_loss && split == Split::train) {
      return samples.size() * layout_.tokens();
    }
    return read_whole(split, samples).targets.ne(ops::kIgnoreTarget).sum().item<int64_t>();
  }

  Batch read(Split split, Span samples) const override {
    return own_part(read_whole(split, samples));
  }

  Batch read_alone(Split split, int64_t sample) const override {
    return read(split, {sample, sample + 1});
  }

  Batch blank() const override {
    const auto zeros = at::zeros({1, layout_.tokens()}, at::kLong);
    return own_part({zeros, at::full_like(zeros, ops::kIgnoreTarget)});
  }

  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) override {
    return model_.forward(stage, x, microbatch);
  }

  Sums judge(const at::Tensor& hidden, const at::Tensor& targets,
             const ops::Microbatch& microbatch) override {
    return {model_.head().loss_sum(hidden, targets, microbatch)};
  }

  const models::Gpt* language_model() const override { return &model_; }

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
  Batch own_part(const Batch& whole) const {
    Batch batch{layout_.shard(whole.inputs), layout_.shard(whole.targets)};
    if (settings_.reset_attention_mask || settings_.reset_position_ids) {
      // An end-of-document token is the last of its document.
      const auto ends = whole.inputs.eq(eod_).to(at::kLong);
      batch.documents = ends.cumsum(1) - ends;
    }
    return batch;
  }

  Batch read_whole(Split split, Span samples) const {
    require_unchanged(files_);
    const auto tokens = data_.read(split, samples.begin, samples.size());
    Batch batch{tokens.narrow(1, 0, layout_.tokens()), tokens.narrow(1, 1, layout_.tokens())};
    if (split != Split::train) {
      // A short last sample is padded with -1. Attention is causal, so no real token sees that.
      batch.inputs = batch.inputs.clamp_min(0);
      batch.targets = batch.targets.masked_fill(batch.targets.lt(0), ops::kIgnoreTarget);
    }
    if (settings_.eod_mask_loss) {
      // What follows the end of a document cannot be predicted.
      batch.targets = batch.targets.masked_fill(batch.inputs.eq(eod_), ops::kIgnoreTarget);
    }
    return batch;
  }

  config::Settings settings_;
  data::TokenData data_;
  std::shared_ptr<MappedFiles> files_;
  int64_t eod_;
  models::Costs costs_;
  nn::Stages stages_;
  models::Gpt model_;
  dist::SequenceLayout layout_;
};

class VitTask : public Task {
 public:
  VitTask(const Input& input, const config::Resolved& resolved, const dist::Mesh& mesh)
      : data_(*input.images),
        files_(input.mapped_files),
        normalise_(data_, mesh.device()),
        costs_(model_costs(input.settings, resolved)),
        stages_(model_stages(input.settings, resolved, costs_)),
        model_(vit_options(input.settings, resolved), model_scope(input.settings, mesh), stages_) {}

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

  Batch read(Split split, Span samples) const override {
    require_unchanged(files_);
    const auto patches = own_patches();
    // A CPU's workers normalise as they go, which costs the training threads nothing.
    const auto images = layout().mesh().device().is_cpu()
                            ? data_.read(split, samples.begin, samples.size(), patches)
                            : data_.read_compact(split, samples.begin, samples.size(), patches);
    return {images.patches, images.labels};
  }

  Batch read_alone(Split split, int64_t sample) const override {
    require_unchanged(files_);
    const auto images = data_.read(split, sample, 1, own_patches());
    return {images.patches, images.labels};
  }

  Batch blank() const override {
    return {at::zeros({1, total_size(own_patches()), data_.geometry().patch_elements}, at::kFloat),
            at::full({1}, ops::kIgnoreTarget, at::kLong)};
  }

  at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) override {
    return model_.forward(stage, stage == 0 ? normalise_(x) : x, microbatch);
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
  std::vector<Span> own_patches() const {
    return stages_.is_on(0, layout().mesh()) ? model_.local_patches() : std::vector<Span>();
  }

  data::ImageData data_;
  std::shared_ptr<MappedFiles> files_;
  data::PixelNormaliser normalise_;
  models::Costs costs_;
  nn::Stages stages_;
  models::Vit model_;
};

}  // namespace

std::unique_ptr<Task> make_task(const Input& input, const config::Resolved& resolved,
                                const dist::Mesh& mesh) {
  if (input.tokens) {
    return std::make_unique<GptTask>(input, resolved, mesh);
  }
  return std::make_unique<VitTask>(input, resolved, mesh);
}

}  // namespace vitpar::train
