// Runs the embedding and output-layer passes (E, S, C, T and G) and posts their collectives.

#include "vocabulary_passes.h"

namespace vitpar::pipeline {

using schedule::PassKind;

VocabularyPasses::VocabularyPasses(const dist::Group& group, const schedule::Schedule& schedule,
                                   const Model& model, double scale, Messages& messages,
                                   Loss& total)
    : group_(group),
      stages_(schedule.stages()),
      first_rank_(schedule.rank_of_stage.front()),
      last_rank_(schedule.rank_of_stage.back()),
      trains_(schedule.has(PassKind::table)),
      combines_(schedule.has(PassKind::combine)),
      model_(model),
      scale_(at::full_like(total.sum, scale)),
      messages_(messages),
      total_(total) {}

void VocabularyPasses::run(const schedule::Pass& pass, Stopwatch& stopwatch) {
  const int i = pass.microbatch;
  Microbatch& state = microbatches_[i];
  const at::AutoGradMode mode(trains_ && pass.kind == PassKind::embed);
  if (pass.kind == PassKind::embed) {
    if (i >= schedule::kEmbeddingsAhead) {
      // Waiting frees the buffer of the earlier microbatch's all-reduce.
      microbatches_[i - schedule::kEmbeddingsAhead].embedding_sum->wait();
    }
    stopwatch.mark();
    state.to_sum = state.embedding.end({model_.embed({0, i})})[0];
    state.embedded = {state.to_sum.sizes().vec(), state.to_sum.scalar_type()};
  } else if (pass.kind == PassKind::softmax) {
    const auto hidden = messages_.take({false, stages_, i})[0].variable_data();
    stopwatch.mark();
    const at::AutoGradMode record(trains_);  // the model may compute the weight from parameters
    const int64_t version = hidden._version();
    state.head = model_.head(hidden, {stages_, i});
    require(state.head->shard.reads(hidden) && hidden._version() == version,
            "Model::head must hand its hidden states to the HeadShard as they are; a final norm or "
            "any other operation on them belongs in the last stage");
    if (trains_ && combines_) {
      state.head->shard.multiply_early();
    }
  } else if (pass.kind == PassKind::embed_backward) {
    Tensors gradient = messages_.take({true, -1, i});
    stopwatch.mark();
    state.embedding.backward(std::move(gradient));
  } else {
    state.statistics.wait();
    stopwatch.mark();
    if (pass.kind == PassKind::combine || !combines_) {
      finish_head(state);
    }
    if (pass.kind == PassKind::table) {
      add_table_gradient(state.head->shard);
    }
    if (pass.kind == PassKind::table || !trains_) {
      state.head.reset();
    }
  }
}

void VocabularyPasses::finish_head(Microbatch& state) {
  if (group_.rank() == last_rank_ && !state.head->is_stand_in) {
    total_.sum.add_(state.head->shard.loss_sum());
    total_.count += state.head->count;
  }
  if (trains_) {
    state.to_sum = state.head->shard.hidden_gradient(scale_)();
  }
}

// This goes through autograd, which tells the optimizer that the gradient has arrived.
void VocabularyPasses::add_table_gradient(const ops::HeadShard& head) const {
  if (!head.weight().requires_grad()) {
    return;
  }
  const at::AutoGradMode record(true);
  const auto backward = [&head](const dist::BackwardCall& in) {
    dist::detail::mark_partial_backward();
    return Tensors{head.contribute_weight_gradient(in.grads[0])};
  };
  dist::differentiable({head.weight()},
                       [&]() -> dist::Taped { return {{at::zeros_like(scale_)}, {}, backward}; })[0]
      .backward(scale_);
}

void VocabularyPasses::post(const schedule::Collective& collective) {
  const int i = collective.microbatch;
  Microbatch& state = microbatches_[i];
  switch (collective.shared) {
    case schedule::Shared::embedding:
      state.embedding_sum = sum_to(first_rank_, {false, 0, i}, std::exchange(state.to_sum, {}));
      break;
    case schedule::Shared::hidden: {
      const auto specs = model_.inputs({stages_, i});
      require(specs.size() == 1,
              "with vocabulary passes, Model::inputs must declare one tensor for stage ", stages_,
              ", the head's input; got ", specs.size());
      broadcast_from(last_rank_, {false, stages_, i}, specs[0]);
      break;
    }
    case schedule::Shared::statistics:
      state.statistics = state.head->shard.merge(group_);
      break;
    case schedule::Shared::hidden_gradient:
      sum_to(last_rank_, {true, stages_ - 1, i}, std::exchange(state.to_sum, {}));
      break;
    case schedule::Shared::embedding_gradient:
      broadcast_from(first_rank_, {true, -1, i}, state.embedded);
      break;
  }
}

std::shared_ptr<dist::Work> VocabularyPasses::sum_to(int root, const Messages::Address& address,
                                                     const at::Tensor& part) {
  auto work = std::make_shared<dist::Work>(group_.all_reduce(part));
  if (group_.rank() == root) {
    messages_.put(address, {part});
    messages_.expect(address, work);
  } else {
    messages_.dispatch(work);
  }
  return work;
}

// The root already has its tensor, so it does not wait for the broadcast.
void VocabularyPasses::broadcast_from(int root, const Messages::Address& address,
                                      const TensorSpec& spec) {
  const bool is_root = group_.rank() == root;
  const auto tensor =
      is_root ? messages_.take(address)[0]
              : at::empty(spec.shape, at::TensorOptions(spec.dtype).device(group_.device()));
  const auto work = std::make_shared<dist::Work>(group_.broadcast(tensor, root));
  messages_.put(address, {tensor});
  if (is_root) {
    messages_.dispatch(work);
  } else {
    messages_.expect(address, work);
  }
}

}  // namespace vitpar::pipeline
