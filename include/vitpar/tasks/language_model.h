#pragma once

// The recipe of pretrain_gpt: a GPT that predicts each next token. Copy from it for a task of your
// own.

#include <ATen/ops/full_like.h>
#include <ATen/ops/zeros.h>

#include "vitpar/data/tokens.h"
#include "vitpar/models/gpt.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// What a language model makes of the ends of documents.
struct DocumentOptions {
  int64_t eod = -1;           // the token that ends a document
  bool masks_loss = false;    // whether the token after it is no target
  bool are_numbered = false;  // whether batches say which document each token is in
};

// Inputs: int64 tokens [batch, tokens]. Targets: the same tokens, one step ahead.
class TokenDataset : public train::Dataset {
 public:
  TokenDataset(data::TokenData tokens, int64_t length, const DocumentOptions& documents)
      : tokens_(std::move(tokens)), length_(length), documents_(documents) {}

  const data::TokenData& tokens() const { return tokens_; }
  const DocumentOptions& documents() const { return documents_; }

  int64_t size(data::Split split) const override {
    return split == data::Split::train ? tokens_.epoch_size(split) : tokens_.size(split);
  }

  train::Batch read(const train::Request& request) const override {
    const auto ids = tokens_.read(request.split, request.samples.begin, request.samples.size());
    auto inputs = ids.narrow(1, 0, length_);
    auto targets = ids.narrow(1, 1, length_);
    if (request.split != data::Split::train) {
      // A short last sample is padded with -1. Attention is causal, so no real token sees that.
      inputs = inputs.clamp_min(0);
      targets = targets.masked_fill(targets.lt(0), ops::kIgnoreTarget);
    }
    if (documents_.masks_loss) {
      targets = targets.masked_fill(inputs.eq(documents_.eod), ops::kIgnoreTarget);
    }
    return batch_of(inputs, targets);
  }

  int64_t count_targets(data::Split split, Span samples) const override {
    if (!documents_.masks_loss && split == data::Split::train) {
      return samples.size() * length_;
    }
    return read({split, samples}).targets[0].ne(ops::kIgnoreTarget).sum().item<int64_t>();
  }

  std::optional<train::Batch> blank(const train::Request& /*request*/) const override {
    const auto zeros = at::zeros({1, length_}, at::kLong);
    return batch_of(zeros, at::full_like(zeros, ops::kIgnoreTarget));
  }

  std::string fingerprint() const override;
  std::optional<std::vector<std::string>> compare_with(const checkpoint::Info& info) const override;

 private:
  train::Batch batch_of(const at::Tensor& inputs, const at::Tensor& targets) const {
    train::Batch batch{{inputs}, {targets}};
    if (documents_.are_numbered) {
      // An end-of-document token is the last of its document.
      const auto ends = inputs.eq(documents_.eod).to(at::kLong);
      batch.documents = ends.cumsum(1) - ends;
    }
    return batch;
  }

  data::TokenData tokens_;
  int64_t length_;
  DocumentOptions documents_;
};

class LanguageModel : public train::Task {
 public:
  // The settings give the length of a sample, and say how documents are told apart.
  LanguageModel(const nn::Scope& scope, const models::GptOptions& options,
                const config::Settings& settings)
      : Task(scope, train::Targets::per_local_token,
             {.tokens = settings.seq_length.value(), .causal = true, .is_language_model = true}),
        gpt_(register_module("gpt", std::make_shared<models::Gpt>(options, scope))),
        isolates_documents_(settings.reset_attention_mask || settings.sft),
        resets_positions_(settings.reset_position_ids || settings.sft) {}

  const models::Gpt& gpt() const { return *gpt_; }

  Tensors embed(const Tensors& inputs, const ops::Microbatch& microbatch) override {
    return {gpt_->embedding().embed(layout().shard(inputs[0]), microbatch)};
  }

  Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) override {
    ops::Microbatch context = microbatch;
    context.isolate_documents = isolates_documents_;
    context.reset_positions = resets_positions_;
    return {gpt_->forward_embedded(stage, x[0], context)};
  }

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& microbatch) override {
    return {gpt_->head().loss_sum(x[0], layout().shard(targets[0]), microbatch)};
  }

  ops::HeadShard begin_loss(const at::Tensor& hidden, const Tensors& targets,
                            const ops::Microbatch& microbatch) override {
    return gpt_->head().begin_loss(hidden, layout().shard(targets[0]), microbatch);
  }

 private:
  std::shared_ptr<models::Gpt> gpt_;
  bool isolates_documents_, resets_positions_;
};

// Its dataset is a `TokenDataset` unless the run has --sft, and its task a `LanguageModel`. To
// train another model with all of pretrain_gpt's flags, replace its `task`, as
// examples/own_block.cpp does. The name "GPT" is pretrain_gpt's: it tells `vitpar generate` and
// `convert` that the settings describe the model.
train::Recipe gpt_recipe(std::string name);

}  // namespace vitpar::tasks
