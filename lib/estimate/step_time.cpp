// Puts a step's time together from its stages' passes, its schedule and its update.

#include "vitpar/estimate/step_time.h"

#include "memory.h"
#include "step_model.h"

namespace vitpar::train {
namespace {

// Returns the bytes of one microbatch's hidden states on a rank.
double message_bytes(const nn::Inventory& model, const Layout& layout, const Clock& clock) {
  const dist::MeshShape& mesh = layout.mesh;
  int64_t widest = 0;
  for (const auto& stack : model.stacks) {
    widest = std::max(widest, stack.hidden * stack.tokens.value_or(model.tokens));
  }
  return clock.element * static_cast<double>(widest * model.sequences * layout.micro_batch_size) /
         (mesh.ring * mesh.ulysses * (mesh.sequence_parallel ? mesh.tensor : 1));
}

Peers pipeline_peers(const Layout& layout) {
  return {layout.mesh.pipeline, layout.ranks / layout.mesh.pipeline};
}

}  // namespace

Cut::Cut(const ModelParts& parts, nn::Stages cut, const dist::MeshShape& mesh)
    : stages(std::move(cut)),
      counts(stages.count(), std::vector<double>(parts.kinds().size())),
      held(parts.held(stages, mesh)) {
  const std::vector<int> places = parts.place(stages);
  // With vocabulary parallelism, the last part has passes of its own.
  for (size_t part = 0; part + (stages.vocabulary_parallel ? 1 : 0) < places.size(); ++part) {
    ++counts[places[part]][parts.parts()[part].kind];
  }
}

Sketch::Sketch(const ModelParts& parts, const std::vector<PassTimes>& times, const Cut& cut,
               schedule::Costs costs, const RunOptions& run, std::string_view backend,
               const Clock& clock)
    : kind_(run.layout.schedule),
      stages_(&cut.stages),
      request_{.ranks = run.layout.mesh.pipeline,
               .microbatches = static_cast<int>(run.layout.microbatches),
               .chunks = run.layout.stages_per_rank,
               .costs = std::move(costs),
               .vocabulary = run.layout.vocabulary},
      threads_per_core_(clock.hardware.threads_per_core()),
      work_(request_.ranks) {
  const Layout& layout = run.layout;
  const int ranks = request_.ranks;
  if (is_planned(kind_)) {
    request_.memory_limit = default_memory_limit(kind_, request_, layout.max_pending_backward);
  }
  const double message = message_bytes(parts.model(), layout, clock);
  const double link = clock.collective(Collective::exchange, message, pipeline_peers(layout));
  request_.costs.link = link;

  std::vector<std::array<double, 3>> totals;  // of each kind's passes
  for (const PassTimes& kind : times) {
    const double hidden = splits_backward(kind_) ? 0 : kind.hidden;
    totals.push_back({kind.forward.total(), kind.backward.total() - hidden, kind.weight.total()});
  }
  std::vector<double> forwards(ranks);
  std::vector<double> all_counts(times.size());
  for (int stage = 0; stage < stages_->count(); ++stage) {
    // An end of the pipeline only sends or only receives.
    const int ends = (stage > 0 ? 1 : 0) + (stage < stages_->last() ? 1 : 0);
    const double transfer = clock.hardware.overlap_cost * link * ends / 2;
    mean_[Activity::pipeline] += 2 * transfer / ranks;
    schedule::StageCosts& own = request_.costs.stages[stage];
    own.forward = own.backward = transfer;
    own.weight = 0;
    for (size_t kind = 0; const double count : cut.counts[stage]) {
      own.forward += count * totals[kind][0];
      own.backward += count * totals[kind][1];
      own.weight += count * totals[kind][2];
      all_counts[kind++] += count;
    }
    forwards[stages_->ranks[stage]] += own.forward;
    work_[stages_->ranks[stage]] += nn::Costs::total(own);
  }
  PassTimes all;
  for (size_t kind = 0; kind < times.size(); ++kind) {
    all.add(times[kind], all_counts[kind]);
  }
  if (stages_->vocabulary_parallel) {
    all.add(times.back());
    add_vocabulary(times.back(), message, run, clock);
  }
  for (const StepTime* pass : {&all.forward, &all.backward, &all.weight}) {
    mean_.add(*pass, 1.0 / ranks);
  }
  const double unhidden = stages_->vocabulary_parallel ? times.back().hidden : 0;
  mean_[Activity::tensor_traffic] -= splits_backward(kind_) ? 0 : (all.hidden - unhidden) / ranks;

  std::vector<double> backwards(ranks);
  std::ranges::transform(work_, forwards, backwards.begin(), std::minus());
  state_.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const bool is_as_before = rank > 0 && cut.held[rank] == cut.held[rank - 1] &&
                              forwards[rank] == forwards[rank - 1] &&
                              backwards[rank] == backwards[rank - 1];
    const StateTimes state =
        state_.emplace_back(is_as_before ? state_.back()
                                         : time_state(cut.held[rank], run, backend, clock,
                                                      forwards[rank], backwards[rank]));
    work_[rank] += state.forward + state.backward;
    mean_[Activity::replica_traffic] += (state.forward + state.backward) / ranks;
  }
  const double per_stage = static_cast<double>(ranks) / stages_->count();
  for (int stage = 0; schedule::StageCosts& own : request_.costs.stages) {
    const StateTimes& state = state_[stages_->ranks[stage++]];
    own.forward += per_stage * state.forward;
    own.backward += per_stage * state.backward;
  }

  closing_ = clock.collective(Collective::all_reduce, 0, {layout.ranks});
  if (!stages_->vocabulary_parallel && stages_->ranks.front() != stages_->ranks.back()) {
    // The two ends add up their gradients of a tied table.
    const double bytes = clock.wide * parts.tied_elements() / layout.mesh.tensor / layout.shards();
    closing_ += bytes > 0 ? clock.collective(Collective::exchange, bytes, pipeline_peers(layout)) +
                                clock.memory(3 * bytes)
                          : 0;
  }
}

// The embeddings, the hidden states and the gradients of both each reach all the pipeline's ranks,
// or come from all of them, which is as much traffic as two all-reduces.
void Sketch::add_vocabulary(const PassTimes& head, double message_bytes, const RunOptions& run,
                            const Clock& clock) {
  const double share = 1.0 / request_.ranks;
  const double forward = share * head.forward.total();
  const double backward = share * head.backward.total();
  const double weight = share * head.weight.total();
  const double each =
      clock.collective(Collective::all_reduce, message_bytes, pipeline_peers(run.layout)) +
      4 * clock.hardware.operation_seconds;
  const double traffic = request_.vocabulary == schedule::Vocabulary::interlaced
                             ? each
                             : clock.beside(each, work_.front() / 2);
  const double early = request_.vocabulary == schedule::Vocabulary::one_barrier ? backward : 0;
  request_.costs.vocabulary.softmax = forward + early + traffic;
  request_.costs.vocabulary.table = backward - early + weight + traffic;
  mean_[Activity::pipeline] += 2 * traffic;
  for (double& work : work_) {
    work += forward + backward + weight + 2 * traffic;
  }
}

// Returns the time from when the last rank has its gradients until the next step can start.
double Sketch::last_seconds() const {
  return closing_ + std::ranges::max(state_, {}, &StateTimes::update).update +
         std::ranges::max(state_, {}, &StateTimes::after_update).after_update;
}

// A rank starts once the first microbatch has reached it. Where backward is one pass, the last
// microbatch must then go back through the stages before it.
double Sketch::least_seconds() const {
  const bool splits = splits_backward(kind_);
  const double link = request_.costs.link;
  double least = 0;
  double lead = 0;
  double trail = 0;
  for (int stage = 0; stage < stages_->count(); ++stage) {
    if (stage < request_.ranks) {
      const double rest = std::max(state_[stage].after_backward,
                                   splits ? 0 : trail + state_.front().after_backward);
      least = std::max(least, lead + request_.microbatches * work_[stage] + rest);
    }
    const schedule::StageCosts& own = request_.costs.stages[stage];
    const bool hops = stage < stages_->last() && stages_->ranks[stage] != stages_->ranks[stage + 1];
    lead += own.forward + (hops ? link : 0);
    trail += own.backward + (splits ? 0 : own.weight) + (hops ? link : 0);
  }
  least = std::max(least, lead + trail);
  return std::max(least / threads_per_core_, request_.microbatches * mean_.total()) +
         last_seconds();
}

StepTime Sketch::finish(const Simulator::Outcome& outcome) const {
  StepTime step;
  step.add(mean_, request_.microbatches);
  double ready = 0;
  for (int rank = 0; rank < request_.ranks; ++rank) {
    ready = std::max(ready, outcome.ends[rank] + state_[rank].after_backward);
  }
  // Where threads take turns on the cores, an idle rank's time goes to the others.
  step[Activity::pipeline] += std::max(outcome.makespan / threads_per_core_ - step.total(), 0.0);
  step[Activity::update] = std::ranges::max(state_, {}, &StateTimes::update).update;
  step[Activity::replica_traffic] +=
      ready - outcome.makespan + last_seconds() - step[Activity::update];
  return step;
}

StepTime predict_step(const nn::Inventory& model, const RunOptions& run, const Hardware& hardware,
                      const EstimateOptions& options) {
  const Layout& layout = run.layout;
  const optim::UpdateRule& rule = rule_of(options);
  const ModelParts parts(model, rule);
  const Clock clock(hardware, run.dtype, layout.ranks);
  const Cut cut(parts, stages_of(model, layout), layout.mesh);
  const Sketch sketch(parts, time_passes(parts, layout, clock), cut,
                      schedule_request(model, run).costs, run, options.backend, clock);
  StepTime step = sketch.finish(Simulator().run(layout.schedule, sketch.request()));
  std::vector<Memory> unused(layout.mesh.pipeline);
  step[Activity::update] += time_matrix_update(
      add_matrix_work(parts, cut.stages, rule, run, unused), cut.held.front(), rule, run, clock);
  return step;
}

}  // namespace vitpar::train
