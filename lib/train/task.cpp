#include "vitpar/train/task.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "translate.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"
#include "vitpar/models/generate.h"

namespace vitpar::train {
namespace {

using data::Split;

// A young model emits any byte, and a terminal would obey the control codes.
std::string printable(const std::string& bytes) {
  using Json = nlohmann::json;
  const std::string valid =
      Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string text;
  for (const unsigned char byte : valid) {
    if (text.ends_with('\xC2') && byte < 0xA0) {
      text.back() = '?';  // U+0080 to U+009F
    } else {
      const bool control = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F;
      text += control ? '?' : static_cast<char>(byte);
    }
  }
  return text;
}

class GptTask : public Task {
 public:
  GptTask(const config::Settings& settings, const config::Resolved& resolved,
          const dist::Mesh& mesh)
      : settings_(settings),
        data_(open(settings)),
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
      const auto ends = whole.inputs.eq(settings_.eod_id.value_or(-1)).to(at::kLong);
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

  std::string showcase() override {
    if (settings_.sample_tokens == 0) {
      return {};
    }
    std::string text = settings_.sample_prompt;
    const std::vector<uint8_t> prompt(text.begin(), text.end());
    model_.eval();
    for (const int64_t id : models::generate(model_, {prompt.begin(), prompt.end()},
                                             {.tokens = settings_.sample_tokens,
                                              .context = layout_.tokens(),
                                              .seed = static_cast<uint64_t>(settings_.seed)})) {
      text += id < 0x100 ? static_cast<char>(id) : '?';
    }
    return "sample:\n" + printable(text);
  }

 private:
  static data::TokenData open(const config::Settings& settings) {
    data::TokenData data(token_options(settings));
    for (const Split split : data::kSplits) {
      if (split == Split::train || (data.has(split) && settings.eval_iters != 0)) {
        data.require_samples(split);
      }
    }
    require(settings.eod_id.value_or(0) < data.vocab_size(), "--eod-id ",
            settings.eod_id.value_or(0), " is not below the vocabulary size ", data.vocab_size());
    if (settings.sample_tokens > 0) {
      require(data.is_bytes(), "--sample-tokens needs a text file as --data-path");
      require(!settings.sample_prompt.empty() &&
                  std::ranges::all_of(settings.sample_prompt,
                                      [&](uint8_t byte) { return byte < data.vocab_size(); }),
              "--sample-prompt needs a byte, and only bytes below the vocabulary size ",
              data.vocab_size());
    }
    return data;
  }

  Batch read_whole(Split split, Span samples) const {
    const auto tokens = data_.read(split, samples.begin, samples.size());
    Batch batch{tokens.narrow(1, 0, layout_.tokens()), tokens.narrow(1, 1, layout_.tokens())};
    if (settings_.eod_mask_loss) {
      // What follows the end of a document cannot be predicted.
      batch.targets = batch.targets.masked_fill(batch.inputs.eq(settings_.eod_id.value_or(-1)),
                                                ops::kIgnoreTarget);
    }
    return batch;
  }

  config::Settings settings_;
  data::TokenData data_;
  models::GptOptions options_;
  models::Costs costs_;
  nn::Stages stages_;
  models::Gpt model_;
  dist::SequenceLayout layout_;
};

class VitTask : public Task {
 public:
  VitTask(const config::Settings& settings, const config::Resolved& resolved,
          const dist::Mesh& mesh)
      : data_(image_options(settings)),
        options_(vit_options(settings, resolved, data_.geometry())),
        costs_(models::costs_of(options_, model_scope(settings, mesh))),
        stages_(model_stages(settings, resolved, costs_)),
        model_(options_, model_scope(settings, mesh), stages_) {}

  torch::nn::Module& model() override { return model_; }
  const dist::SequenceLayout& layout() const override { return model_.layout(); }
  const nn::Stages& stages() const override { return stages_; }
  const models::Costs& costs() const override { return costs_; }

  int64_t size(Split split) const override { return data_.size(split); }
  int64_t count_targets(Split /*split*/, Span samples) const override { return samples.size(); }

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
      sums.correct = logits.argmax(1).eq(model_.own_labels(labels)).sum();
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

std::unique_ptr<Task> make_task(const config::Settings& settings, const config::Resolved& resolved,
                                const dist::Mesh& mesh) {
  if (settings.program == config::Program::gpt) {
    return std::make_unique<GptTask>(settings, resolved, mesh);
  }
  return std::make_unique<VitTask>(settings, resolved, mesh);
}

}  // namespace vitpar::train
