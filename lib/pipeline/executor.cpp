// Runs one rank's program: its passes, and the transfers and collectives between them.

#include "vitpar/pipeline/executor.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <map>

#include "agreement.h"
#include "messages.h"
#include "stopwatch.h"
#include "tape.h"
#include "vitpar/schedule/validate.h"
#include "vocabulary_passes.h"

namespace vitpar::pipeline {
namespace {

using schedule::PassKind;

// One rank's state during one run of a schedule.
class Run {
 public:
  Run(const dist::Mesh& mesh, const schedule::Schedule& schedule, const Model& model, double scale,
      Stopwatch& stopwatch)
      : mesh_(mesh),
        pipeline_(mesh.pipeline()),
        rank_of_stage_(schedule.rank_of_stage),
        last_stage_(schedule.stages() - 1),
        defers_(schedule.has(PassKind::weight)),
        record_(defers_ || schedule.has(PassKind::full_backward)),
        model_(model),
        scale_(scale),
        stopwatch_(stopwatch),
        total_{at::zeros({}, at::TensorOptions(at::kDouble).device(mesh.device()))} {
    if (schedule.has(PassKind::softmax)) {
      require(model.forward && model.inputs && model.embed && model.head,
              "Executor: with vocabulary passes the model needs `forward`, `inputs`, `embed` and "
              "`head`");
      vocabulary_.emplace(mesh.vocabulary(), schedule, model, scale, messages_, total_);
    } else {
      require(model.forward && model.loss && (model.inputs || last_stage_ == 0),
              "Executor: the model needs `forward`, `loss` and, with several stages, `inputs`");
    }
  }

  void operator()(const schedule::Pass& pass) {
    RECORD_USER_SCOPE(describe(pass));
    const Key key{pass.stage, pass.microbatch};
    if (is_vocabulary(pass.kind)) {
      vocabulary_->run(pass, stopwatch_);
    } else if (pass.kind == PassKind::forward) {
      forward(key);
    } else if (pass.kind == PassKind::weight) {
      stopwatch_.mark();
      queues_.extract(key).mapped()->run();
    } else {
      backward(key);
    }
    stopwatch_.mark();
    if (!is_vocabulary(pass.kind)) {
      messages_.after_pass();
    }
  }

  void operator()(const schedule::Collective& collective) { vocabulary_->post(collective); }

  // `place_transfers` gives each exchange one transfer, so no two have to progress together.
  void operator()(const schedule::Exchange& exchange) {
    for (const auto& transfer : exchange.sends) {
      const auto& lane = mesh_.pipeline_lane(pipeline_.rank(), transfer.peer);
      const auto sends = with_peer(messages_.take(address_of(transfer)), transfer.peer);
      messages_.dispatch(std::make_shared<dist::Work>(lane.exchange(sends, {})));
    }
    for (const auto& transfer : exchange.receives) {
      const auto& lane = mesh_.pipeline_lane(transfer.peer, pipeline_.rank());
      const Tensors buffers = buffers_for(transfer);
      const auto receives = with_peer(buffers, transfer.peer);
      messages_.put(address_of(transfer), buffers);
      messages_.expect(address_of(transfer),
                       std::make_shared<dist::Work>(lane.exchange({}, receives)));
    }
  }

  Loss finish() {
    messages_.finish();
    return total_;
  }

 private:
  using Key = std::pair<int, int>;  // stage, microbatch

  static Messages::Address address_of(const schedule::Transfer& transfer) {
    return {transfer.is_gradient, transfer.stage, transfer.microbatch};
  }

  static std::vector<dist::Transfer> with_peer(const Tensors& tensors, int peer) {
    std::vector<dist::Transfer> transfers;
    transfers.reserve(tensors.size());
    for (const auto& tensor : tensors) {
      transfers.push_back({tensor, peer});
    }
    return transfers;
  }

  Tensors buffers_for(const schedule::Transfer& transfer) const {
    Tensors buffers;
    const int reader = transfer.stage + (transfer.is_gradient ? 1 : 0);
    for (const auto& [shape, dtype] : model_.inputs({reader, transfer.microbatch})) {
      if (!transfer.is_gradient || at::isFloatingType(dtype)) {
        buffers.push_back(at::empty(shape, at::TensorOptions(dtype).device(pipeline_.device())));
      }
    }
    return buffers;
  }

  // A transfer whose size differs from its buffer's would abort the process, or pass unnoticed.
  void check_outputs(const Tensors& outputs, const Call& call) const {
    const auto specs = model_.inputs({call.stage + 1, call.microbatch});
    require(outputs.size() == specs.size(), "stage ", call.stage, " returned ", outputs.size(),
            " tensors, but Model::inputs declares ", specs.size(), " for stage ", call.stage + 1);
    for (size_t i = 0; i < specs.size(); ++i) {
      require(outputs[i].defined(), "output ", i, " of stage ", call.stage, " is undefined");
      require(outputs[i].sizes() == specs[i].shape && outputs[i].scalar_type() == specs[i].dtype,
              "output ", i, " of stage ", call.stage, " is ", outputs[i].scalar_type(),
              outputs[i].sizes(), " for microbatch ", call.microbatch,
              ", but Model::inputs declares ", specs[i].dtype, at::IntArrayRef(specs[i].shape),
              " for stage ", call.stage + 1);
    }
  }

  void forward(const Key& key) {
    const auto [stage, microbatch] = key;
    Tensors inputs =
        stage == 0 && !vocabulary_ ? Tensors() : messages_.take({false, stage, microbatch});
    stopwatch_.mark();
    const at::AutoGradMode mode(record_);
    Call call{stage, microbatch};
    if (defers_) {
      call.deferred = queues_[key] = std::make_shared<dist::DeferredWork>();
    }
    Tape tape(/*is_partial=*/vocabulary_ ||
              std::ranges::count(rank_of_stage_, pipeline_.rank()) > 1);
    Tensors outputs = model_.forward(tape.begin(std::move(inputs)), call);
    if (stage < last_stage_ || vocabulary_) {
      check_outputs(outputs, call);
      outputs = tape.end(std::move(outputs));
      // The next stage may change its inputs in place, so it gets copies, as it would on another
      // rank.
      if (stage < last_stage_ && rank_of_stage_[stage + 1] == pipeline_.rank()) {
        for (auto& output : outputs) {
          output = output.clone(at::MemoryFormat::Contiguous);
        }
      }
      messages_.put({false, stage + 1, microbatch}, std::move(outputs));
    } else {
      const Loss loss = model_.loss(outputs, call);
      require(loss.sum.defined() && loss.sum.numel() == 1 && loss.sum.is_floating_point(),
              "Model::loss must return one floating-point number as the sum");
      total_.sum.add_(tape.end({loss.sum})[0].reshape({}));
      total_.count += loss.count;
      if (record_) {
        messages_.put({true, stage, microbatch}, {at::full_like(loss.sum, scale_)});
      }
    }
    if (record_) {
      tapes_.emplace(key, std::move(tape));
    }
  }

  void backward(const Key& key) {
    const auto [stage, microbatch] = key;
    Tensors gradients = messages_.take({true, stage, microbatch});
    stopwatch_.mark();
    gradients = tapes_.extract(key).mapped().backward(std::move(gradients));
    if (stage > 0 || vocabulary_) {
      messages_.put({true, stage - 1, microbatch}, std::move(gradients));
    }
  }

  const dist::Mesh& mesh_;
  const dist::Group& pipeline_;
  const std::vector<int>& rank_of_stage_;
  int last_stage_;
  bool defers_;
  bool record_;
  const Model& model_;
  double scale_;
  Stopwatch& stopwatch_;
  Loss total_;
  Messages messages_;
  std::optional<VocabularyPasses> vocabulary_;
  std::map<Key, Tape> tapes_;
  std::map<Key, std::shared_ptr<dist::DeferredWork>> queues_;
};

}  // namespace

Executor::Executor(const dist::Mesh& mesh, schedule::Schedule schedule,
                   const schedule::Costs& costs)
    : mesh_(mesh), schedule_(std::move(schedule)) {
  require(schedule_.ranks() == mesh_.pipeline().size(), "Executor: the schedule is for ",
          schedule_.ranks(), " ranks, but the mesh has ", mesh_.pipeline().size(),
          " pipeline ranks");
  schedule::validate(schedule_, costs);
  auto program = schedule::place_transfers(schedule_, costs);
  require_same_program(program, mesh.pipeline());
  program_ = std::move(program[mesh.pipeline().rank()]);
}

std::vector<int> Executor::stages() const {
  std::vector<int> held;
  for (int stage = 0; stage < schedule_.stages(); ++stage) {
    if (schedule_.rank_of_stage[stage] == mesh_.pipeline().rank()) {
      held.push_back(stage);
    }
  }
  return held;
}

Loss Executor::run(const Model& model, double scale) {
  // A rank has one device, so it gains nothing from the thread that autograd keeps for each GPU.
  // That thread starts with no CUDA context, and LibTorch warns if a matmul is its first work.
  auto& autograd = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&, before = autograd.get_multithreading_enabled()] {
    autograd.set_multithreading_enabled(before);
  });
  autograd.set_multithreading_enabled(false);

  const auto stopwatch = std::make_shared<Stopwatch>(mesh_.device());
  Run run(mesh_, schedule_, model, scale, *stopwatch);
  if (stopwatch_ == nullptr) {
    require_same_inputs(schedule_, model, mesh_.pipeline());
  }
  stopwatch->mark();
  for (const auto& instruction : program_) {
    std::visit(run, instruction);
  }
  stopwatch_ = stopwatch;
  return run.finish();
}

std::vector<schedule::Interval> Executor::timings() const {
  require(stopwatch_ != nullptr, "Executor::timings: nothing has run yet");
  const auto marks = stopwatch_->seconds();
  std::vector<schedule::Interval> intervals;
  for (size_t i = 1; i + 1 < marks.size(); i += 2) {
    intervals.push_back({marks[i], marks[i + 1]});
  }
  return intervals;
}

}  // namespace vitpar::pipeline
