// A best-first search over layouts, which simulates only those whose lower bound could still win.

#include "searcher.h"

#include <queue>

#include "bounds.h"
#include "choices.h"
#include "config/schema.h"
#include "memory.h"

namespace vitpar::train {

namespace {

// A layout must be able to beat a known one by this share, or it is not worth the simulation. The
// share doubles with each `kPatience` of work, so that no search takes long. Work is counted in
// simulated passes, and that many take about a second.
constexpr double kLeastGain = 0.002;
constexpr double kPatience = 3e6;

// Lower is better: the choices that differ from the user's, if those count, and then the seconds.
using Score = std::pair<int, double>;

class Searcher {
 public:
  Searcher(const LayoutSearch::Subject& subject, const SearchGoal& goal)
      : subject_(subject),
        goal_(goal),
        choices_(subject.settings, subject.resolved, subject.models.begin()->second,
                 subject.hardware, !goal.is_near),
        clock_(subject.hardware, subject.run.dtype, goal.ranks),
        run_(subject.run) {}

  std::vector<Candidate> run() && {
    for (const dist::MeshShape& mesh : choices_.meshes(goal_.ranks)) {
      add_families(mesh);
    }
    while (!queue_.empty() && may_win(queue_.top().bound)) {
      const Entry entry = queue_.top();
      queue_.pop();
      const auto known = best_.find(degrees_of(families_[entry.family]));
      if (known != best_.end() && !beats(entry.bound, known->second.first)) {
        continue;
      }
      if (entry.pipeline == kAllPipelines) {
        add_pipelines(entry);
      } else {
        evaluate(entry);
      }
    }
    std::vector<std::pair<Score, Candidate>> found;
    found.reserve(best_.size());
    for (auto& [degrees, own] : best_) {
      found.push_back(std::move(own));
    }
    std::ranges::stable_sort(found, {}, &decltype(found)::value_type::first);
    std::vector<Candidate> ranked;
    for (size_t i = 0; i < std::min(found.size(), goal_.count); ++i) {
      ranked.push_back(std::move(found[i].second));
    }
    return ranked;
  }

 private:
  static constexpr size_t kAllPipelines = SIZE_MAX;

  // A family is a layout with all but its pipeline's schedule chosen.
  struct Entry {
    Score bound;
    size_t family = 0;
    size_t pipeline = kAllPipelines;

    auto operator<=>(const Entry&) const = default;  // so the plainer of two equals comes first
  };

  using Degrees = std::array<int, 5>;
  static Degrees degrees_of(const Layout& layout) {
    return {layout.mesh.pipeline, layout.mesh.tensor, layout.mesh.ulysses, layout.mesh.ring,
            layout.mesh.expert};
  }

  bool beats(Score bound, Score other) const {
    const double gain = kLeastGain * std::exp2(std::floor(work_ / kPatience));
    return Score{bound.first, bound.second * (1 + gain)} < other;
  }
  bool may_win(Score bound) const {
    return goal_.takes_any ? best_.empty()
                           : scores_.size() < goal_.count || beats(bound, scores_[goal_.count - 1]);
  }
  // Whether a layout of this score would be among the results so far.
  bool places(Score score, const Layout& layout) const {
    score.second *= 1 + kLeastGain;
    const auto known = best_.find(degrees_of(layout));
    return (known == best_.end() || score < known->second.first) &&
           (scores_.size() < goal_.count || score < scores_[goal_.count - 1]);
  }

  int changes(const Layout& layout) const {
    const Layout& own = choices_.given();
    const std::array differ{layout.mesh.pipeline != own.mesh.pipeline,
                            layout.mesh.tensor != own.mesh.tensor,
                            layout.mesh.sequence_parallel != own.mesh.sequence_parallel,
                            layout.mesh.ulysses != own.mesh.ulysses,
                            layout.mesh.ring != own.mesh.ring,
                            layout.mesh.expert != own.mesh.expert,
                            layout.mesh.zero_stage != own.mesh.zero_stage,
                            layout.mesh.shard != own.mesh.shard,
                            layout.micro_batch_size != own.micro_batch_size,
                            layout.recompute != own.recompute};
    return goal_.is_near ? static_cast<int>(std::ranges::count(differ, true)) : 0;
  }

  const nn::Costs& costs_of(const Layout& layout) {
    const dist::MeshShape& mesh = layout.mesh;
    return costs_
        .try_emplace(
            {layout.recompute, mesh.tensor, mesh.sequence_parallel, mesh.ulysses, mesh.ring},
            subject_.models.at(layout.recompute), run_.dtype, mesh)
        .first->second;
  }

  const std::vector<Choices::Pipeline>& pipelines_of(const Layout& layout) {
    const auto [entry, is_new] = pipelines_.try_emplace(layout.mesh.pipeline);
    if (is_new) {
      entry->second = choices_.pipelines(layout.mesh.pipeline);
    }
    return entry->second;
  }

  const Cut& cut_of(const Layout& layout, size_t pipeline) {
    const std::tuple key(layout.mesh.pipeline, pipeline, layout.mesh.tensor, layout.mesh.expert);
    auto found = cuts_.find(key);
    if (found == cuts_.end()) {
      const ModelParts& parts = subject_.parts.at(layout.recompute);
      nn::Stages stages = stages_of(parts.model(), layout);
      if (const auto& stacks = parts.model().stacks; stacks.size() == 1) {
        const auto [before, after] = stacks[0].chain;
        stages.layers = stages.layers_of(before + stacks[0].layers + after);  // once, for speed
      }
      found = cuts_.try_emplace(key, parts, stages, layout.mesh).first;
    }
    return found->second;
  }

  bool can_schedule(int stages) const {
    return run_.layout.microbatches <= config::kMostScheduleForwards / stages;
  }

  // The bounds take each pipeline rank to hold an even share of the model.
  void add_families(const dist::MeshShape& mesh) {
    Layout& layout = run_.layout = {.ranks = goal_.ranks, .mesh = mesh};
    const int64_t data = layout.replicas() / mesh.ring / mesh.ulysses;
    const auto zeros = choices_.zeros(layout);
    const auto sizes = choices_.micro_batch_sizes(data);
    for (const nn::Recompute recompute : choices_.recomputations()) {
      layout.recompute = recompute;
      const ModelParts& parts = subject_.parts.at(recompute);
      const Cut whole(parts, {}, mesh);
      RankParameters held = whole.held[0];
      held = {.all = held.all / mesh.pipeline,
              .layer = held.layer,
              .state = held.state / mesh.pipeline,
              .experts = {held.experts.all / mesh.pipeline, held.experts.layer,
                          held.experts.state / mesh.pipeline}};
      const nn::Costs& costs = costs_of(layout);
      const double activations = costs.by_stage({}).stages[0].held_for_backward / mesh.pipeline;
      const double working = costs.working_bytes();
      for (const int64_t size : sizes) {
        layout.micro_batch_size = size;
        layout.microbatches = ceil_div(choices_.global_batch_size(), data * size);
        if (!can_schedule(mesh.pipeline)) {
          continue;
        }
        const Bounds::Work work = bounds_.work_of(parts, whole);
        for (const Choices::Zero zero : zeros) {
          layout.mesh.zero_stage = zero.stage;
          layout.mesh.shard = zero.shard;
          if (rank_memory(held, parts.model(), run_, backend(), activations, working).total() <=
              goal_.most_bytes) {
            queue_.push({{changes(layout), bounds_.least_seconds(work, held)}, families_.size()});
            families_.push_back(layout);
          }
        }
      }
    }
  }

  // Makes `run_` that of one of the family's pipelines.
  const Cut& select(size_t family, size_t pipeline) {
    const Layout& own = families_[family];
    Layout& layout = run_.layout = pipelines_of(own)[pipeline].layout;
    layout.ranks = own.ranks;
    layout.mesh = own.mesh;
    layout.mesh.vocabulary_parallel = layout.vocabulary != schedule::Vocabulary::none;
    layout.micro_batch_size = own.micro_batch_size;
    layout.microbatches = own.microbatches;
    layout.recompute = own.recompute;
    return cut_of(layout, pipeline);
  }

  Sketch sketch(const std::vector<PassTimes>& times, const Cut& cut) {
    const Layout& layout = run_.layout;
    return {subject_.parts.at(layout.recompute),
            times,
            cut,
            costs_of(layout).by_stage(cut.stages, layout.vocabulary),
            run_,
            backend(),
            clock_};
  }

  std::vector<Memory> memory_of(const Cut& cut, const std::vector<double>& activations) {
    const double working = costs_of(run_.layout).working_bytes();
    std::vector<Memory> memory;
    memory.reserve(activations.size());
    for (size_t rank = 0; rank < activations.size(); ++rank) {
      memory.push_back(rank_memory(cut.held[rank], subject_.models.at(run_.layout.recompute), run_,
                                   backend(), activations[rank], working));
    }
    return memory;
  }

  static Memory fullest(const std::vector<Memory>& memory) {
    return std::ranges::max(memory, {}, &Memory::total);
  }

  void add_pipelines(const Entry& entry) {
    const Layout& family = families_[entry.family];
    const auto times = time_passes(subject_.parts.at(family.recompute), family, clock_);
    for (size_t pipeline = 0; pipeline < pipelines_of(family).size(); ++pipeline) {
      const Cut& cut = select(entry.family, pipeline);
      if (!can_schedule(cut.stages.count())) {
        continue;
      }
      const Sketch own = sketch(times, cut);
      work_ += cut.stages.count() / 4.0;
      const Score bound{entry.bound.first + (goal_.is_near && pipeline > 0 ? 1 : 0),
                        own.least_seconds() + bounds_.least_matrix_seconds()};
      if (may_win(bound) &&
          fullest(memory_of(cut, bounds_.least_activations(own.request(), cut))).total() <=
              goal_.most_bytes) {
        queue_.push({bound, entry.family, pipeline});
      }
    }
  }

  void evaluate(const Entry& entry) {
    const Cut& cut = select(entry.family, entry.pipeline);
    const Layout& layout = run_.layout;
    const ModelParts& parts = subject_.parts.at(layout.recompute);
    const Sketch own = sketch(time_passes(parts, layout, clock_), cut);
    Simulator::Outcome outcome = subject_.simulator.run(layout.schedule, own.request());
    std::ranges::transform(outcome.peak_memory, bounds_.least_activations(own.request(), cut),
                           outcome.peak_memory.begin(), std::ranges::max);
    std::vector<Memory> memory = memory_of(cut, outcome.peak_memory);
    StepTime time = own.finish(outcome);
    work_ += outcome.passes * (is_planned(layout.schedule) ? 4 : 1);
    if (fullest(memory).total() > goal_.most_bytes ||
        !places({entry.bound.first, time.total() + bounds_.least_matrix_seconds()}, layout)) {
      return;
    }
    const optim::UpdateRule& rule = rule_of(subject_.options);
    time[Activity::update] +=
        time_matrix_update(add_matrix_work(parts, cut.stages, rule, run_, memory), cut.held.front(),
                           rule, run_, clock_);

    const Score score{entry.bound.first, time.total()};
    if (fullest(memory).total() > goal_.most_bytes || !places(score, layout)) {
      return;
    }
    const Flags flags = choices_.flags_of(layout, pipelines_of(layout)[entry.pipeline]);
    config::Settings settings = with_layout(subject_.settings, flags);
    settings.world_size.reset();
    if (!config::check(settings, goal_.ranks, subject_.resolved.standing).empty()) {
      return;
    }
    best_[degrees_of(layout)] = {score, {flags, layout, time, fullest(memory)}};
    scores_.clear();
    for (const auto& [degrees, found] : best_) {
      scores_.push_back(found.first);
    }
    std::ranges::sort(scores_);
  }

  std::string_view backend() const { return subject_.options.backend; }

  const LayoutSearch::Subject& subject_;
  SearchGoal goal_;
  Choices choices_;
  Clock clock_;
  RunOptions run_;  // with the layout at hand
  Bounds bounds_{subject_, run_, clock_};
  double work_ = 0;  // so far

  std::vector<Layout> families_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
  std::map<Degrees, std::pair<Score, Candidate>> best_;
  std::vector<Score> scores_;  // of those, in order

  std::map<std::tuple<nn::Recompute, int, bool, int, int>, nn::Costs> costs_;
  std::map<int, std::vector<Choices::Pipeline>> pipelines_;  // by pipeline degree
  std::map<std::tuple<int, size_t, int, int>, Cut> cuts_;
};

}  // namespace

std::vector<Candidate> search_for(const LayoutSearch::Subject& subject, const SearchGoal& goal) {
  return Searcher(subject, goal).run();
}

}  // namespace vitpar::train
